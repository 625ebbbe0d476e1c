// Batches in a tab whose timers are late, in virtual time.

import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";

import { probe, rejectedOf, sendAll } from "./support/batch.ts";
import { type Attempt, bucket, reply, world } from "./support/world.ts";

/** For how many seconds timers are late, and on what beat they fire meanwhile. A frozen tab has none. */
const TABS = {
  "in the background": { seconds: 100, beat: 1 },
  "in the background for long": { seconds: 300, beat: 60 },
  frozen: { seconds: 300, beat: Infinity },
};
const REJECTIONS = { exposed: () => reply(429, { "retry-after": "1" }), hidden: () => reply(429), masked: () => null };
/** Requests a second, and the burst. */
const LIMITS = [[5, 1], [20, 1], [10, 10]];

/** Makes timers late from `from` on, and returns when that ends. */
function hide({ seconds, beat }: typeof TABS.frozen, from: number) {
  const until = from + seconds * 1000;
  const onBeat = (due: number) => due + beat * 1000 - (due % (beat * 1000));
  world.timerFires = (due) => (due < from || due >= until ? due : Math.min(onBeat(due), until));
  if (beat === Infinity) world.answerComes = world.timerFires;
  return until;
}

/** The most of `attempts` in any span of `ms`. */
const mostWithin = (attempts: Attempt[], ms: number) =>
  Math.max(0, ...attempts.map(({ at }) => attempts.filter((it) => it.at >= at && it.at < at + ms).length));

for (const [name, tab] of Object.entries(TABS)) {
  test(`a tab that is ${name} loses no job, sends no burst and learns no false limit`, async (t) => {
    const [slowdowns, shares]: number[][] = [[], []];
    for (const [perSecond, burst] of LIMITS) {
      for (const [rejections, reject] of Object.entries(REJECTIONS)) {
        world.serve(bucket(perSecond, burst, reject));
        await sendAll(probe(), perSecond * 30);
        const onTime = mostWithin(rejectedOf(world.attempts), 100);

        // First while the first rejections are on their way, and then once the limit is known.
        for (const delay of [10, 5000]) {
          const label = `${perSecond}/s, ${rejections}, from ${delay} ms`;
          const until = hide(tab, world.serve(bucket(perSecond, burst, reject)) + delay);
          assert.equal(await sendAll(probe(), perSecond * 150), 0, label);

          const meanwhile = world.attempts.filter((it) => it.at > until - tab.seconds * 1000 + 1000 && it.at < until);
          assert.ok(meanwhile.length >= tab.seconds / tab.beat * 0.75, `${label}: it sent little meanwhile`);
          const later = world.attempts.filter((it) => it.at >= until);
          const rejected = rejectedOf(later);
          const slowdown = (world.now - until) / 1000 / ((later.length - rejected.length) / perSecond);
          const share = rejectedOf(world.attempts).length / world.attempts.length;
          slowdowns.push(slowdown);
          shares.push(share);
          assert.ok(slowdown < 1.5 && share < 0.05, `${label}: ${slowdown}, ${share}`);
          assert.ok(mostWithin(rejected, 100) <= onTime, `${label}: more rejections at once than with timers on time`);
        }
      }
    }
    const [mean, worst] = [slowdowns.reduce((a, b) => a + b) / slowdowns.length, Math.max(...slowdowns)];
    const share = (100 * Math.max(...shares)).toFixed(1);
    t.diagnostic(`afterwards ${mean.toFixed(2)}× the ideal time, ${worst.toFixed(2)}× at worst; ${share}% rejected at worst`);
  });

  test(`a tab that is ${name} does not catch up on a stated rate`, async () => {
    hide(tab, world.serve(() => reply(200)) + 2000);
    assert.equal(await sendAll(probe({ rate: "10/s burst 3" }), 500), 0);
    assert.equal(mostWithin(world.attempts, 90), 3);
    assert.ok(mostWithin(world.attempts, 1000) <= 13);
  });
}

/** Freezes the tab during a first batch of `jobs`, of which slow start sends four at once, and times a second. */
async function freezeFirstBatch(t: TestContext, jobs: number, burst: number) {
  const [perSecond, nextJobs] = [10, 1000];
  let worst = 0;
  for (const [rejections, reject] of Object.entries(REJECTIONS)) {
    for (const seconds of [0, 2, 9, 20, 85, 119, 300]) {
      // Before the first answers have come, and after.
      for (const delay of [10, 500]) {
        const [label, client] = [`${rejections}, ${seconds} s from ${delay} ms`, probe()];
        hide({ seconds, beat: Infinity }, world.serve(bucket(perSecond, burst, reject)) + delay);
        assert.equal(await sendAll(client, jobs), 0, label);
        assert.equal(mostWithin(world.attempts.slice(0, 4), 1), 4, label);
        const began = world.now;
        assert.equal(await sendAll(client, nextJobs), 0, label);
        const slowdown = (world.now - began) / 1000 / (nextJobs / perSecond);
        assert.ok(slowdown < 1.5, `${label}: ${slowdown}`);
        worst = Math.max(worst, slowdown);
      }
    }
  }
  t.diagnostic(`the next batch took ${worst.toFixed(2)}× the ideal time at worst`);
}

test("a freeze during a small batch loses no job, and does not slow the next", (t) => freezeFirstBatch(t, 13, 10));

test("a freeze while no call is queued loses no job, and does not slow the next batch", (t) => freezeFirstBatch(t, 4, 1));

test("a freeze does not count towards the hour that an attempt is given", async () => {
  const [hour, began] = [3_600_000, world.serve(() => reply(200))];
  const until = hide({ seconds: 7200, beat: Infinity }, began + 10);
  // Overdue timers may well fire before the answer is read.
  world.answerComes = () => until + 50;
  assert.equal((await world.run(probe().send("POST", "https://api.example.com/charges", "pay"))).status, 200);

  const hungAt = world.serve(() => reply(200));
  world.answerComes = (due) => due + 2 * hour;
  const { stop_reason } = await world.run(probe().send("GET", "https://api.example.com/hangs"));
  assert.deepEqual([stop_reason, Math.floor((world.now - hungAt) / 1000)], ["Deadline", hour / 1000]);
  await world.run(world.wait(2 * hour));
});

test("a server that stays closed is given up on, however late the timers", async () => {
  const began = world.serve(REJECTIONS.hidden);
  hide({ seconds: 86_400, beat: 60 }, began);
  assert.equal(await sendAll(probe(), 200), 200);
  assert.ok(world.now < began + 3_600_000, `${(world.now - began) / 1000} s`);
});
