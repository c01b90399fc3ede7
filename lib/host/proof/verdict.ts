// Whether the door and the kernels work on the host that is there.
//
// Both rest on layouts that no header promises, and a wrong one can crash. So on a host that is not in known.ts, a child
// process tries them first (prove.ts), on a model that is made up for it (model.ts). What it finds is kept in the
// user's cache folder, so that only the first process waits for it.

import {readdir, stat} from "node:fs/promises";
import {cpus} from "node:os";
import {dirname, join} from "node:path";
import type {Llama} from "node-llama-cpp";
import {cacheFolder, keptOr} from "../../cache.js";
import {messageOf} from "../../errors.js";
import {native} from "../../native.js";
import {inPackage} from "../../package.js";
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
    // What was tried: the host's addon and the libraries beside it, ours, and the CPU, by which the host picks among them.
    const hosts = (await readdir(dirname(file))).toSorted().map((name) => join(dirname(file), name));
    const describe = async (path: string) => stat(path).then(({size, mtimeMs}) => [path, size, mtimeMs]);
    const files = await Promise.all([...hosts, native.ownFile(), inPackage("dist/host/proof/child.js")].map(describe));
    const prove = async () => (await import("./prove.js")).prove(llama, file);
    return await keptOr(cacheFolder("verdicts"), [files, cpus()[0]?.model], prove);
  } catch (error) {
    return {door: `This node-llama-cpp is new to foretoken, and no child process could try it: ${messageOf(error)}.`};
  }
}
