import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";

import { wasmOf } from "./support/modules.ts";

test("the layer adds at most 300 KiB to a compressed module", async (t) => {
  const sizes = async (name: string) => {
    const wasm = await wasmOf(name);
    return [wasm, gzipSync(wasm, { level: 9 })].map((it) => Math.round(it.length / 1024));
  };
  const [[plain, plainZipped], [layered, layeredZipped]] = [await sizes("without_layer"), await sizes("with_layer")];
  t.diagnostic(`it adds ${layered - plain} KiB to ${plain}, or with gzip ${layeredZipped - plainZipped} to ${plainZipped}`);
  assert.ok(layeredZipped - plainZipped <= 300);
});
