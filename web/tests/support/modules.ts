// Loads, under Node, the very files that the page loads.

import { readFile } from "node:fs/promises";

export interface Modules {
  page: typeof import("../../pkg/page.js");
  probe: typeof import("../../pkg/probe.js");
}

export const wasmOf = (name: string) => readFile(new URL(`../../pkg/${name}_bg.wasm`, import.meta.url));

export async function load<Name extends keyof Modules>(name: Name): Promise<Modules[Name]> {
  const module: Modules[Name] = await import(`../../pkg/${name}.js`);
  module.initSync({ module: await wasmOf(name) });
  return module;
}
