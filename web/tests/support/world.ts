// Replaces the clock, the timers and `fetch`, so that hours pass at once and timers can be made late.

import { setImmediate as settle } from "node:timers/promises";

export interface Attempt {
  at: number;
  method: string;
  url: string;
  headers: Headers;
  body: string;
  status?: number;
}

/** `null` is a network error. */
type Server = (attempt: Attempt) => Response | null;

/** When something that is due at some time happens. */
type Timing = (due: number) => number;

const onTime: Timing = (due) => due;

const TRAVEL_MS = 10;

/** How long things take, in ms. */
const QUICK = {
  /** The page's own thread is busy for this long in each `fetch`. */
  sending: 0,
  /** The server's work on a request that it accepts. */
  work: () => 0,
  /** Further requests wait in the browser. */
  connections: Infinity,
};

class World {
  now = 1000;
  attempts: Attempt[] = [];
  server: Server = () => null;
  timerFires = onTime;
  answerComes = onTime;
  #pace = QUICK;
  #connected = 0;
  #unconnected: (() => void)[] = [];
  #events = new Map<number, { at: number; run: () => void }>();
  #lastId = 0;

  constructor() {
    performance.now = () => this.now;
    Object.assign(globalThis, {
      // As in a browser, a delay that does not fit in 31 bits is taken as none.
      setTimeout: (run: () => void, ms: number) => this.#at(this.timerFires(this.now + Math.max(0, ms | 0)), run),
      clearTimeout: (id: number) => this.#events.delete(id),
      fetch: (request: Request) => this.#fetch(request),
    });
  }

  /** Begins a test, with time counted from its start. */
  serve(server: Server, pace: Partial<typeof QUICK> = {}) {
    this.#pace = { ...QUICK, ...pace };
    Object.assign(this, { server, attempts: [], timerFires: onTime, answerComes: onTime });
    return this.now;
  }

  get timers() {
    return this.#events.size;
  }

  /** Waits, and is never late. */
  wait(ms: number) {
    return new Promise<void>((resolve) => this.#at(this.now + ms, resolve));
  }

  /** Passes the time until `work` ends. */
  async run<T>(work: Promise<T>): Promise<T> {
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

  #at(at: number, run: () => void) {
    this.#events.set(++this.#lastId, { at, run });
    return this.#lastId;
  }

  async #fetch(request: Request) {
    const { method, url, headers } = request;
    this.now += this.#pace.sending;
    if (++this.#connected > this.#pace.connections) await new Promise<void>((go) => this.#unconnected.push(go));
    const attempt: Attempt = { at: this.now, method, url, headers, body: await request.text() };
    this.attempts.push(attempt);
    const response = this.server(attempt);
    attempt.status = response?.status;
    const due = attempt.at + 2 * TRAVEL_MS + (response?.ok ? this.#pace.work() : 0);
    await new Promise<void>((resolve) => this.#at(this.answerComes(due), resolve));
    this.#connected -= 1;
    this.#unconnected.shift()?.();
    if (!response) throw new TypeError("Failed to fetch");
    return Object.defineProperty(response, "url", { value: url });
  }
}

export const world = new World();

export const reply = (status: number, headers: HeadersInit = {}, body = "") => new Response(body, { status, headers });

/** Gives `replies` in turn, and then 200s. */
export function script(...replies: (Response | null)[]): Server {
  return () => {
    const next = replies.shift();
    return next === undefined ? reply(200) : next;
  };
}

/** A token bucket. */
export function bucket(perSecond: number, burst: number, reject: Server): Server {
  const interval = 1000 / perSecond;
  let fullAt = 0;
  return (attempt) => {
    if (fullAt - attempt.at > (burst - 1) * interval) return reject(attempt);
    fullAt = Math.max(fullAt, attempt.at) + interval;
    return reply(200);
  };
}
