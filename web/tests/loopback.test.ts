// The example as a user starts it, in headless Chromium and under Node, against real servers.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { type TestContext, after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { type Page, chromium } from "playwright-core";

import { listen } from "./support/listen.ts";
import { type Modules, load } from "./support/modules.ts";

interface Fetch {
  url: string;
  sent: number;
  answered: number;
  status: number;
  hint: string | null;
}

declare global {
  var fetches: Fetch[];
}

const JOBS = 1000;
/** What `ThrottleLayer` asks for at the example's rate. */
const RETRY_AFTER_MS = 1000;
const BOUNDED = { timeout: 90_000 };

// Not in a `before` hook, where the time to build the page would count against the first test.
assert.ok(process.env.CHROMIUM, "set CHROMIUM to the browser's path");
const example = spawn("cargo", ["run", "--quiet"], { stdio: ["ignore", "pipe", "inherit"] });
process.on("exit", () => example.kill());
const { value: greeting } = await createInterface(example.stdout)[Symbol.asyncIterator]().next();
const pageUrl = greeting?.match(/http:\S+/)?.[0] ?? assert.fail("the example did not start");
const browser = await chromium.launch({ executablePath: process.env.CHROMIUM });

after(async () => {
  example.kill();
  await browser.close();
});

/** Notes each fetch of a job in `globalThis.fetches`. It also runs inside the page. */
function recordFetches() {
  const real = globalThis.fetch;
  globalThis.fetches = [];
  globalThis.fetch = async (request) => {
    const url = request instanceof Request ? request.url : String(request);
    const note: Fetch = { url, sent: performance.now(), answered: NaN, status: 0, hint: null };
    if (url.includes("/jobs/")) globalThis.fetches.push(note);
    try {
      const response = await real(request);
      Object.assign(note, { status: response.status, hint: response.headers.get("retry-after") });
      return response;
    } finally {
      note.answered = performance.now();
    }
  };
}

function assertGoodBatch(t: TestContext, fetches: Fetch[]) {
  const rejected = fetches.filter((it) => it.status !== 200);
  const seconds = (Math.max(...fetches.map((it) => it.answered)) - fetches[0].sent) / 1000;
  t.diagnostic(`${rejected.length} of ${fetches.length} attempts rejected, in ${seconds.toFixed(1)} s`);
  assert.equal(new Set(fetches.filter((it) => it.status === 200).map((it) => it.url)).size, JOBS);
  assert.equal(fetches.length - rejected.length, JOBS);
  assert.ok(rejected.length <= 0.05 * fetches.length);
  for (const { url, sent, answered } of rejected) {
    const retry = fetches.find((it) => it.url === url && it.sent > sent);
    assert.ok(retry, `${url} was not retried`);
    assert.ok(retry.sent >= answered + RETRY_AFTER_MS, `${url} was retried after ${retry.sent - answered} ms`);
  }
  return rejected;
}

async function open(t: TestContext) {
  const page = await browser.newPage();
  t.after(() => page.close());
  page.on("pageerror", assert.ifError);
  await page.addInitScript(recordFetches);
  await page.goto(pageUrl);
  return page;
}

async function begin(page: Page, mode: string) {
  await page.getByLabel("Jobs", { exact: true }).fill(String(JOBS));
  await page.getByLabel("The API").selectOption(mode);
  await page.getByRole("button", { name: "Send" }).click();
}

async function finish(page: Page) {
  await page.locator("button:enabled").waitFor({ timeout: 60_000 });
  assert.match(await page.innerText("#status"), new RegExp(`^${JOBS} done, 0 failed`));
  assert.match(await page.innerText("#limits"), /\/s.*(learned|reported)/);
  return page.evaluate(() => globalThis.fetches);
}

for (const [mode, status, hint] of [["exposed", 429, "1"], ["hidden", 429, null], ["masked", 0, null]] as const) {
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
  assert.match(await page.innerText("#limits"), /reported/);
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
  const seen: string[] = [];
  const server = createServer((request, response) => {
    seen.push(`${request.method} ${request.url}`);
    if (request.url === "/masked") return response.writeHead(429).end();
    response.writeHead(200, { "access-control-allow-origin": "*" }).end("taken");
  });

  const replies = await (await open(t)).evaluate(async (origin) => {
    const module: Modules["probe"] = await import(`${location.origin}/pkg/probe.js`);
    await module.default();
    const post = async (path: string) => {
      const { text, stop_reason } = await new module.Probe("{}").send("POST", origin + path, "pay");
      return stop_reason ?? text;
    };
    return [await post("/strict"), await post("/masked")];
  }, await listen(t, server));
  assert.deepEqual(replies, ["taken", "UnsafeToReplay"]);
  assert.deepEqual(seen, ["POST /strict", "POST /masked"]);
});

test("a request's own timeout starts again for a retry, and also covers a rejection's body", BOUNDED, async (t) => {
  const seen = new Set<string | undefined>();
  const server = createServer(({ url }, response) => {
    const headers = { "access-control-allow-origin": "*", "access-control-expose-headers": "*", "retry-after": "6" };
    response.writeHead(seen.has(url) ? 200 : 429, headers).end(seen.has(url) ? "taken" : "slow down");
    seen.add(url);
  });

  const replies = await (await open(t)).evaluate(async (origin) => {
    const module: Modules["probe"] = await import(`${location.origin}/pkg/probe.js`);
    await module.default();
    const get = (path: string, timeout: number, closeAfter?: number) => {
      const client = new module.Probe("{}").with_timeout(timeout);
      if (closeAfter) setTimeout(() => client.close(), closeAfter);
      return client.send("GET", origin + path).then((it) => it.text, () => "no body");
    };
    return Promise.all([get("/retried", 2000), get("/in-time", 20_000, 4000), get("/too-late", 2000, 4000)]);
  }, await listen(t, server));
  assert.deepEqual(replies, ["taken", "slow down", "no body"]);
});

test("the same build finishes a batch under Node, which has no window", BOUNDED, async (t) => {
  assert.equal(globalThis.window, undefined);
  const [{ batch }, api] = [await load("page"), await (await fetch(`${pageUrl}api-origin`)).text()];
  recordFetches();
  const { done, failed } = await batch(`${api}/exposed`, JOBS, () => {});
  assert.deepEqual([done, failed], [JOBS, 0]);
  assertGoodBatch(t, globalThis.fetches);
});
