// Batches whose answers come late, because of the device, the browser's queue or the server. In virtual time.

import assert from "node:assert/strict";
import { test } from "node:test";

import { probe, rejectedOf, sendAll } from "./support/batch.ts";
import { bucket, reply, world } from "./support/world.ts";

const JOBS = 1000;

for (const [name, perSecond, pace] of [
  ["a device that can only just send at the limit", 100, { sending: 9 }],
  ["six connections to a server that takes 200 ms", 20, { connections: 6, work: () => 200 }],
  ["six connections, and a limit far below what they carry", 10, { connections: 6, work: () => 200 }],
] as const) {
  test(`few attempts are rejected with ${name}`, async (t) => {
    const began = world.serve(bucket(perSecond, 20, () => reply(429)), pace);
    assert.equal(await sendAll(probe(), JOBS), 0);
    const [rejected, seconds] = [rejectedOf(world.attempts).length, (world.now - began) / 1000];
    t.diagnostic(`${rejected} rejected, in ${seconds.toFixed(1)} s`);
    assert.ok(rejected <= 0.05 * JOBS && seconds < 1.15 * JOBS / perSecond);
  });
}

test("a slow server with no limit costs about one answer's time, even after quick calls", async (t) => {
  for (const [work, quickCalls] of [[300, 0], [300, 3], [2000, 0], [10_000, 0], [10_000, 3]]) {
    const client = probe();
    world.serve(() => reply(200));
    await sendAll(client, quickCalls);
    const began = world.serve(() => reply(200), { work: () => work });
    assert.equal(await sendAll(client, JOBS), 0);
    const lost = world.now - began - work;
    t.diagnostic(`${(lost / 1000).toFixed(1)} s lost with ${work} ms of work`);
    assert.ok(lost < work + 3000);
  }
});

test("a stated rate keeps its schedule while no answer comes", async () => {
  const began = world.serve(() => reply(200), { work: () => 30_000 });
  assert.equal(await sendAll(probe({ rate: "100/s" }), JOBS), 0);
  assert.ok(world.attempts[JOBS - 1].at < began + 10_100, `${world.attempts[JOBS - 1].at - began} ms`);
});
