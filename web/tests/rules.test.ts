// What is different on the web, one call at a time, in virtual time.

import assert from "node:assert/strict";
import { test } from "node:test";

import { load } from "./support/modules.ts";
import { reply, script, world } from "./support/world.ts";

const { Probe } = await load("probe");
const URL = "https://api.example.com/charges";

const probe = (settings = {}) => new Probe(JSON.stringify(settings));
const gaps = () => world.attempts.slice(1).map((it, at) => it.at - world.attempts[at].at);
const keys = () => world.attempts.map((it) => it.headers.get("idempotency-key"));
const throttle = (seconds: number, body = "") => reply(429, { "retry-after": String(seconds) }, body);

test("a POST is replayed whole after its hint, with no key", async () => {
  world.serve(script(throttle(3)));
  const { status, attempts } = await world.run(probe().send("POST", URL, "pay"));
  assert.deepEqual([status, attempts, keys()], [200, 2, [null, null]]);
  assert.deepEqual(world.attempts.map((it) => it.body), ["pay", "pay"]);
  assert.ok(gaps()[0] >= 3000 && gaps()[0] < 4100, `${gaps()}`);
});

test("a hint that is a date is measured by the wall clock", async () => {
  world.serve(script(reply(429, { "retry-after": new Date(Date.now() + 60_000).toUTCString() })));
  await world.run(probe().send("GET", URL));
  assert.ok(gaps()[0] > 50_000 && gaps()[0] < 62_000, `${gaps()}`);
});

test("a timer that fires early sends no retry early", async () => {
  world.serve(script(throttle(3)));
  world.timerFires = (due) => Math.max(world.now + 0.1, due - 5);
  await world.run(probe({ backoff: { jitter: "none" } }).send("GET", URL));
  assert.ok(gaps()[0] >= 3020, `${gaps()}`);
});

test("a hint beyond the longest timeout is waited out", async () => {
  const month = 30 * 24 * 3600;
  world.serve(script(throttle(month)));
  await world.run(probe({ deadline: "60days", probe_after: "60days" }).send("GET", URL));
  assert.ok(gaps()[0] >= month * 1000, `${gaps()}`);
});

test("a rejection with no hint is given the second that a hidden one would ask for", async () => {
  for (const rejection of [() => reply(429), () => reply(503), () => null]) {
    world.serve(script(rejection(), rejection()));
    const { status } = await world.run(probe({ backoff: { base: "1ms" } }).send("GET", URL));
    assert.equal(status, 200);
    assert.ok(gaps().length === 2 && gaps().every((it) => it >= 1000), `${gaps()}`);
  }
});

test("a date that the visitor's clock has already passed is given that second too", async () => {
  world.serve(script(reply(429, { "retry-after": new Date(Date.now() - 30_000).toUTCString() })));
  await world.run(probe({ backoff: { base: "1ms" } }).send("GET", URL));
  assert.ok(gaps()[0] >= 1000, `${gaps()}`);
});

test("after a network error a POST is replayed only under a key that is honoured", async () => {
  for (const settings of [{}, { retry_transient: true }, { key_style: "quoted" }]) {
    world.serve(script(null));
    const { stop_reason } = await world.run(probe(settings).send("POST", URL, "pay"));
    assert.deepEqual([stop_reason, keys()], ["UnsafeToReplay", [null]]);
  }
  world.serve(script(null));
  const { status } = await world.run(probe({ server_honours_keys: true }).send("POST", URL, "pay"));
  assert.deepEqual([status, keys()], [200, [keys()[0], keys()[0]]]);
  assert.match(keys()[0] ?? "", /^[0-9a-f-]{36}$/);
});

test("the caller gets the last response whole, whenever the call stops", async () => {
  const body = (attempt: number) => JSON.stringify({ attempt, padding: "x".repeat(100_000) });
  const closed = (it: InstanceType<typeof Probe>) => world.wait(500).then(() => it.close());
  for (const [settings, seconds, meanwhile, reason, attempts] of [
    [{}, 1, null, "RetriesExhausted", 5],
    [{}, 3600, null, "Deadline", 1],
    [{ deadline: "3s" }, 2, null, "Deadline", 2],
    [{}, 1, closed, "Closed", 1],
  ] as const) {
    const headers = { "retry-after": String(seconds), "content-type": "application/json" };
    world.serve(() => reply(429, headers, body(world.attempts.length)));
    const client = probe(settings);
    const [got] = await world.run(Promise.all([client.send("GET", URL), meanwhile?.(client)]));
    assert.deepEqual([got.status, got.stop_reason, got.attempts], [429, reason, attempts]);
    assert.ok(got.text === body(attempts), reason);
  }
});

test("two layers do not multiply the retries", async () => {
  world.serve(() => throttle(1, "slow down"));
  const { text, attempts } = await world.run(probe().doubled().send("GET", URL));
  assert.deepEqual([text, attempts, world.attempts.length], ["slow down", 5, 5]);
});

test("it works through tower", async () => {
  world.serve(script(throttle(1), reply(200, {}, "done")));
  assert.equal((await world.run(probe().send_through_tower(URL))).text, "done");
});

test("a deadline cuts off an attempt", async () => {
  const began = world.serve(script());
  world.answerComes = (due) => due + 6000;
  const { stop_reason } = await world.run(probe({ deadline: "5s" }).send("GET", URL));
  assert.deepEqual([stop_reason, Math.floor((world.now - began) / 10)], ["Deadline", 500]);
  await world.run(world.wait(1100));
});

test("a pause is restored from a snapshot", async () => {
  const [began, first] = [world.serve(script(throttle(100))), probe({ max_retries: 0 })];
  await world.run(first.send("GET", URL));
  await world.run(new Probe("{}", first.save()).send("GET", URL));
  assert.ok(world.attempts[1].at > began + 90_000, `${gaps()}`);
});

test("no timer is left to keep Node running", async () => {
  world.serve(script(throttle(1), throttle(1)));
  const client = probe({ rate: "1/s" });
  await world.run(Promise.all([1, 2, 3].map(() => client.send("GET", URL))));
  await world.run(world.wait(200));
  assert.equal(world.timers, 0);
});

test("a timer that has fired once can still be called off", async () => {
  world.serve(script());
  const client = probe({ rate: "1/min burst 1" });
  const calls = [1, 2, 3].map(() => client.send("GET", URL));
  await world.run(Promise.all([...calls, world.wait(61_000).then(() => client.close())]));
  await world.run(world.wait(200));
  assert.deepEqual([world.attempts.length, world.timers], [2, 0]);
});
