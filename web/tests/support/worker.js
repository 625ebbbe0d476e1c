// An edge worker whose requests all share one layer. Each POSTs to the URL in its body.

import { Probe, initSync } from "probe.js";
import module from "probe_bg.wasm";

initSync({ module });
/** @type {Probe | undefined} */
let client;

export default {
  /** @param {Request} request */
  async fetch(request) {
    // Randomness is not allowed until a request is being served.
    client ??= new Probe('{ "deadline": "20s" }');
    const { status, stop_reason } = await client.send("POST", await request.text(), "pay");
    return new Response(stop_reason ?? String(status));
  },
};
