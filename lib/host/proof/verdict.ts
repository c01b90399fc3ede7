// Whether the door and the kernels work on the host that is there.
//
// Both rest on layouts that no header promises, and a wrong one can crash. So on a host that is not in known.ts, a child
// process tries them first (prove.ts), on a model that is made up for it (model.ts). What it finds is kept in the
// user's cache folder (kept.ts), so that only the first process waits for it.

import type {Llama} from "node-llama-cpp";
import {messageOf} from "../../errors.js";
import {isKnownHost} from "./known.js";

/** Why each must not be used, if it must not. */
export interface Verdict {
  door?: string | undefined;
  kernels?: string | undefined;
}

/** By the path of the host's addon. */
const verdicts = new Map<string, Verdict | Promise<Verdict>>();

/** It is a promise only while it is not known yet, and never rejects. */
export function verdictOn(llama: Llama, file: string): Verdict | Promise<Verdict> {
  const key = `${llama.llamaCppRelease.release} ${file}`;
  const settle = (verdict: Verdict) => (verdicts.set(key, verdict), verdict);
  const verdict = verdicts.get(key) ?? (isKnownHost(llama, file) ? {} : lookUp(llama, file).then(settle));
  verdicts.set(key, verdict);
  return verdict;
}

async function lookUp(llama: Llama, file: string): Promise<Verdict> {
  try {
    const [{keptOr}, {prove}] = await Promise.all([import("./kept.js"), import("./prove.js")]);
    return await keptOr(file, () => prove(llama, file));
  } catch (error) {
    return {door: `This node-llama-cpp is new to foretoken, and no child process could try it: ${messageOf(error)}.`};
  }
}
