// Replaces the clock, the timers and `fetch`, so that hours pass at once and timers can be made late.

import { setImmediate as settle } from "node:timers/promises";

/** @typedef {{ at: number, method: string, url: string, headers: Headers, body: string, status?: number }} Attempt */
/** @typedef {(attempt: Attempt) => Response | null} Server `null` is a network error. */

const TRAVEL_MS = 10;

class World {
  now = 1000;
  /** @type {Attempt[]} */
  attempts = [];
  /** @type {Server} */
  server = () => null;
  /** When a timer that is due at some time fires. @type {(due: number) => number} */
  timerFires = (due) => due;
  /** The same for an answer. @type {(due: number) => number} */
  answerComes = (due) => due;
  /** @type {Map<number, { at: number, run: () => void }>} */
  #events = new Map();
  #lastId = 0;

  constructor() {
    performance.now = () => this.now;
    // As in a browser, a delay that does not fit in 31 bits is taken as none.
    globalThis.setTimeout = (run, ms) => this.#at(this.timerFires(this.now + Math.max(0, ms | 0)), run);
    globalThis.clearTimeout = (id) => this.#events.delete(id);
    globalThis.fetch = (request) => this.#fetch(request);
  }

  /** Begins a test, with time counted from its start. @param {Server} server */
  serve(server) {
    const onTime = (/** @type {number} */ due) => due;
    Object.assign(this, { server, attempts: [], timerFires: onTime, answerComes: onTime });
    return this.now;
  }

  get timers() {
    return this.#events.size;
  }

  /** Waits, and is never late. @param {number} ms */
  wait(ms) {
    return new Promise((resolve) => this.#at(this.now + ms, resolve));
  }

  /** Passes the time until `work` ends. @template T @param {Promise<T>} work @returns {Promise<T>} */
  async run(work) {
    let hasEnded = false;
    Promise.allSettled([work]).then(() => (hasEnded = true));
    for (await settle(); !hasEnded; await settle()) {
      let next;
      for (const event of this.#events) {
        if (!next || event[1].at < next[1].at) next = event;
      }
      if (!next) throw new Error("a call waits for something that will never happen");
      this.#events.delete(next[0]);
      this.now = Math.max(this.now, next[1].at);
      next[1].run();
    }
    return work;
  }

  /** @param {number} at @param {() => void} run */
  #at(at, run) {
    this.#events.set(++this.#lastId, { at, run });
    return this.#lastId;
  }

  /** @param {Request} request */
  async #fetch(request) {
    const { method, url, headers } = request;
    const attempt = { at: this.now, method, url, headers, body: await request.text() };
    this.attempts.push(attempt);
    const response = this.server(attempt);
    attempt.status = response?.status;
    await new Promise((resolve) => this.#at(this.answerComes(this.now + 2 * TRAVEL_MS), resolve));
    if (!response) throw new TypeError("Failed to fetch");
    return Object.defineProperty(response, "url", { value: url });
  }
}

export const world = new World();

/** @param {number} status @param {Record<string, string>} headers */
export const reply = (status, headers = {}, body = "") => new Response(body, { status, headers });

/** Gives `replies` in turn, and then 200s. @param {(Response | null)[]} replies @returns {Server} */
export const script = (...replies) => () => (replies.length > 0 ? replies.shift() : reply(200));

/** A token bucket. @param {number} perSecond @param {number} burst @param {Server} reject @returns {Server} */
export function bucket(perSecond, burst, reject) {
  const interval = 1000 / perSecond;
  let fullAt = 0;
  return (attempt) => {
    if (fullAt - attempt.at > (burst - 1) * interval) return reject(attempt);
    fullAt = Math.max(fullAt, attempt.at) + interval;
    return reply(200);
  };
}
