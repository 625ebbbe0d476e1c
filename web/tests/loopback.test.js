// The example as a user starts it, in headless Chromium and under Node, against real servers.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { chromium } from "playwright-core";

import { load } from "./support/modules.js";

/** @typedef {{ url: string, sent: number, answered: number, status: number, hint: string | null }} Fetch */

const JOBS = 1000;
/** What `ThrottleLayer` asks for at the example's rate. */
const RETRY_AFTER_MS = 1000;
const BOUNDED = { timeout: 90_000 };

/** @type {import("node:child_process").ChildProcess} */
let example;
/** @type {import("playwright-core").Browser} */
let browser;
let pageUrl = "";

before(async () => {
  example = spawn("cargo", ["run", "--quiet"], { stdio: ["ignore", "pipe", "inherit"] });
  for await (const line of createInterface(example.stdout)) {
    [pageUrl] = line.match(/http:\S+/);
    break;
  }
  assert.ok(pageUrl, "the example did not start");
  assert.ok(process.env.CHROMIUM, "set CHROMIUM to the browser's path");
  browser = await chromium.launch({ executablePath: process.env.CHROMIUM });
});

after(async () => {
  example.kill();
  await browser?.close();
});

/** Notes each fetch of a job in `globalThis.fetches`. It also runs inside the page. */
function recordFetches() {
  const real = (globalThis.realFetch ??= globalThis.fetch);
  globalThis.fetches = [];
  globalThis.fetch = async (request) => {
    const note = { url: request.url, sent: performance.now(), status: 0, hint: null };
    if (note.url?.includes("/jobs/")) globalThis.fetches.push(note);
    try {
      const response = await real(request);
      Object.assign(note, { status: response.status, hint: response.headers.get("retry-after") });
      return response;
    } finally {
      note.answered = performance.now();
    }
  };
}

/** @param {import("node:test").TestContext} t @param {Fetch[]} fetches */
function assertGoodBatch(t, fetches) {
  const rejected = fetches.filter((it) => it.status !== 200);
  const seconds = (fetches.at(-1).answered - fetches[0].sent) / 1000;
  t.diagnostic(`${rejected.length} of ${fetches.length} attempts rejected, in ${seconds.toFixed(1)} s`);
  assert.equal(new Set(fetches.filter((it) => it.status === 200).map((it) => it.url)).size, JOBS);
  assert.equal(fetches.length - rejected.length, JOBS);
  assert.ok(rejected.length <= 0.05 * fetches.length);
  for (const { url, sent, answered } of rejected) {
    const retry = fetches.find((it) => it.url === url && it.sent > sent);
    assert.ok(retry.sent >= answered + RETRY_AFTER_MS, `${url} was retried after ${retry.sent - answered} ms`);
  }
  return rejected;
}

/** @param {import("node:test").TestContext} t */
async function open(t) {
  const page = await browser.newPage();
  t.after(() => page.close());
  page.on("pageerror", assert.ifError);
  await page.addInitScript(recordFetches);
  await page.goto(pageUrl);
  return page;
}

/** @param {import("playwright-core").Page} page @param {string} mode */
async function begin(page, mode) {
  await page.getByLabel("Jobs", { exact: true }).fill(String(JOBS));
  await page.getByLabel("The API").selectOption(mode);
  await page.getByRole("button", { name: "Send" }).click();
}

/** @param {import("playwright-core").Page} page @returns {Promise<Fetch[]>} */
async function finish(page) {
  await page.locator("button:enabled").waitFor({ timeout: 60_000 });
  assert.match(await page.textContent("#status"), new RegExp(`^${JOBS} done, 0 failed`));
  assert.match(await page.textContent("#limits"), /\/s.*(learned|reported)/);
  return page.evaluate(() => globalThis.fetches);
}

for (const [mode, status, hint] of [["exposed", 429, "1"], ["hidden", 429, null], ["masked", 0, null]]) {
  test(`the page finishes a batch whose rejections are ${mode}`, BOUNDED, async (t) => {
    const page = await open(t);
    await begin(page, mode);
    const rejected = assertGoodBatch(t, await finish(page));
    assert.deepEqual(new Set(rejected.map((it) => `${it.status} ${it.hint}`)), new Set([`${status} ${hint}`]));
  });
}

test("the page follows a quota that is reported", BOUNDED, async (t) => {
  const page = await open(t);
  await begin(page, "advertised");
  assertGoodBatch(t, await finish(page));
  assert.match(await page.textContent("#limits"), /reported/);
});

test("the page finishes a batch after it has been stopped for a while", BOUNDED, async (t) => {
  const page = await open(t);
  const devTools = await page.context().newCDPSession(page);
  await devTools.send("Debugger.enable");
  await begin(page, "hidden");
  await sleep(1000);
  await devTools.send("Debugger.pause");
  await sleep(4000);
  await devTools.send("Debugger.resume");
  const fetches = await finish(page);
  assert.ok(fetches.some((it, at) => it.sent > fetches[at - 1]?.sent + 3000), "it was never stopped");
  assertGoodBatch(t, fetches);
});

test("a POST passes a strict preflight, and is not repeated after a masked 429", BOUNDED, async (t) => {
  /** @type {string[]} */
  const seen = [];
  const server = createServer((request, response) => {
    seen.push(`${request.method} ${request.url}`);
    if (request.url === "/masked") return response.writeHead(429).end();
    response.writeHead(200, { "access-control-allow-origin": "*" }).end("taken");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close().closeAllConnections());

  const replies = await (await open(t)).evaluate(async (origin) => {
    const module = await import("/pkg/probe.js");
    await module.default();
    const post = async (path) => {
      const { text, stop_reason } = await new module.Probe("{}").send("POST", origin + path, "pay");
      return stop_reason ?? text;
    };
    return [await post("/strict"), await post("/masked")];
  }, `http://127.0.0.1:${server.address().port}`);
  assert.deepEqual(replies, ["taken", "UnsafeToReplay"]);
  assert.deepEqual(seen, ["POST /strict", "POST /masked"]);
});

test("the same build finishes a batch under Node, which has no window", BOUNDED, async (t) => {
  assert.equal(globalThis.window, undefined);
  const [{ batch }, api] = [await load("page"), await (await fetch(`${pageUrl}api-origin`)).text()];
  recordFetches();
  const { done, failed } = await batch(`${api}/exposed`, JOBS, () => {});
  assert.deepEqual([done, failed], [JOBS, 0]);
  assertGoodBatch(t, globalThis.fetches);
});
