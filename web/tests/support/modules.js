// Loads, under Node, the very files that the page loads.

import { readFile } from "node:fs/promises";

/** @param {string} name */
export const wasmOf = (name) => readFile(new URL(`../../pkg/${name}_bg.wasm`, import.meta.url));

/** @param {"page" | "probe"} name */
export async function load(name) {
  const module = await import(`../../pkg/${name}.js`);
  module.initSync({ module: await wasmOf(name) });
  return module;
}
