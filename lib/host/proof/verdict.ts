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
  /** The kernels work, but are slower than the host's. */
  speed?: string | undefined;
  /** Snapshots, and checkpoints on the device. */
  rollback?: string | undefined;
  /** Copies of its grammars. */
  grammar?: string | undefined;
}

export const PROGRAMS = {
  door: "dist/host/proof/child.js",
  rollback: "dist/host/proof/rollback-child.js",
  grammar: "dist/host/proof/grammar-child.js",
};
export type Subject = keyof typeof PROGRAMS;

/** By the path of the host's addon. */
const verdicts = new Map<string, Verdict | Promise<Verdict>>();

/** It is a promise only while it is not known yet, and never rejects. */
export function verdictOn(llama: Llama, file: string, subject: Subject = "door"): Verdict | Promise<Verdict> {
  const key = `${llama.llamaCppRelease.release} ${file} ${subject}`;
  const settle = (verdict: Verdict) => (verdicts.set(key, verdict), verdict);
  const verdict = verdicts.get(key) ?? (isKnownHost(llama, file) ? {} : lookUp(llama, file, subject).then(settle));
  verdicts.set(key, verdict);
  return verdict;
}

/** Why a recurrent state must go back by the host's own checkpoints, if it must. Only such models wait for this proof. */
export async function rollbackVerdictOn(llama: Llama, file: string): Promise<string | undefined> {
  return (await verdictOn(llama, file)).door ?? (await verdictOn(llama, file, "rollback")).rollback;
}

/** What a child has tried: the host's addon and the libraries beside it, ours, these files, and the CPU, by which the host picks among its libraries. */
export async function fingerprintOf(hostFile: string, ...others: string[]): Promise<unknown> {
  const hosts = (await readdir(dirname(hostFile))).toSorted().map((name) => join(dirname(hostFile), name));
  const describe = async (path: string) => stat(path).then(({size, mtimeMs}) => [path, size, mtimeMs]);
  return [await Promise.all([...hosts, native.ownFile(), ...others].map(describe)), cpus()[0]?.model];
}

async function lookUp(llama: Llama, file: string, subject: Subject): Promise<Verdict> {
  try {
    const prove = async () => (await import("./prove.js")).prove(llama, file, subject);
    return await keptOr(cacheFolder("verdicts"), await fingerprintOf(file, inPackage(PROGRAMS[subject])), prove);
  } catch (error) {
    return {
      [subject]: `This node-llama-cpp is new to foretoken, and no child process could try it: ${messageOf(error)}.`,
    };
  }
}
