// Cloudflare's runtime, which ends a request's timers and fetches when that request ends.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import workerd from "workerd";

import { listen } from "./support/listen.ts";

const JOBS = 60;
const INTERVAL_MS = 100;

test("requests to an edge worker share one layer", { timeout: 60_000 }, async (t) => {
  const accepted: (string | undefined)[] = [];
  let [opensAt, rejected] = [0, 0];
  const api = createServer(async (request, response) => {
    if (performance.now() < opensAt) {
      rejected += 1;
      return response.writeHead(429, { "retry-after": "1" }).end();
    }
    opensAt = performance.now() + INTERVAL_MS;
    // Slow and quick answers by turns, so that calls do not end in the order that they were sent.
    await sleep(accepted.push(request.url) % 2 ? 500 : 0);
    response.end();
  });
  const origin = await listen(t, api);

  const args = ["serve", "tests/support/worker.capnp", "--control-fd=1"];
  const worker = spawn(workerd.default, args, { stdio: ["ignore", "pipe", "inherit"] });
  t.after(() => worker.kill());
  const [listening] = await once(createInterface(worker.stdout), "line");

  const paths = Array.from({ length: JOBS }, (_, id) => `/jobs/${id}`);
  const replies = paths.map(async (path) => {
    const body = origin + path;
    return (await fetch(`http://127.0.0.1:${JSON.parse(listening).port}/`, { method: "POST", body })).text();
  });
  assert.deepEqual(await Promise.all(replies), paths.map(() => "200"));
  assert.deepEqual(accepted.sort(), paths.sort());
  t.diagnostic(`${rejected} attempts were rejected`);
  // A layer for each request would have all but one of them rejected.
  assert.ok(rejected < JOBS / 2);
});
