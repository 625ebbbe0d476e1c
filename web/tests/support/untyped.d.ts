// Modules that come with no types.

declare module "workerd" {
  /** `default` is the path of the program. */
  const workerd: { default: string };
  export default workerd;
}

declare module "*.wasm" {
  const module: WebAssembly.Module;
  export default module;
}
