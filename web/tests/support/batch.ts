// Sends batches through a layer, in the world's virtual time.

import { load } from "./modules.ts";
import { type Attempt, world } from "./world.ts";

const { Probe } = await load("probe");

export const probe = (settings = {}) => new Probe(JSON.stringify({ jitter_seed: 1, ...settings }));

export const rejectedOf = (attempts: Attempt[]) => attempts.filter((it) => it.status !== 200);

/** Begins all the `jobs` at once, and returns how many failed. */
export async function sendAll(client: InstanceType<typeof Probe>, jobs: number) {
  const calls = Array.from({ length: jobs }, (_, id) => client.send("GET", `https://api.example.com/jobs/${id}`));
  return (await world.run(Promise.all(calls))).filter((it) => it.status !== 200).length;
}
