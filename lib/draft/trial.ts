// llama.cpp ends the process over many a flaw in a model file, and no list of checks covers them all. So a child
// process tries each file first, in the way in which it will be used.

import {stat} from "node:fs/promises";
import type {Llama} from "node-llama-cpp";
import {patienceFor, type Result, runChild} from "../child/start.js";
import {codedError, hasCode, messageOf} from "../errors.js";
import {hostIndex} from "../host/proof/same-host.js";
import {warnVisibly} from "../logger.js";
import {unlessAborted} from "../promises.js";

/** Enough for a batch in which a slot between two others is idle. */
const MOST_SLOTS = 3;

/** Which llama.cpp is to run the file, and for how many sequences. */
export type Runner = {slots: number} & (
  | {name: "native"}
  | {name: "host"; gpu: Llama["gpu"]; gpuLayers: number | "max"}
);

/**
 * What the child is about to try, in this order: one sequence, several in one batch, and moving tokens in the cache. It
 * comes to `done` after an ordinary error too, which the real load will meet again.
 */
export type Stage = "alone" | "together" | "shifting" | "done";

interface Findings {
  /** Whether its cache can be shifted without ending the process. */
  canShift: boolean;
}

/** A trial that a signal has ended says nothing about the file, so it does not stay here. */
const trials = new Map<string, Promise<Findings>>();

/** Rejects if the file would end the process. */
export async function tryFile(path: string, wanted: Runner, signal?: AbortSignal): Promise<Findings> {
  const file = await stat(path).catch(() => undefined);
  // The load itself names what is wrong here.
  if (!file?.isFile()) return {canShift: false};

  const runner = {...wanted, slots: Math.min(wanted.slots, MOST_SLOTS)};
  const key = JSON.stringify([file.dev, file.ino, file.size, file.mtimeMs, file.ctimeMs, runner]);
  const trial = trials.get(key) ?? judge(path, runner, patienceFor(file.size));
  trials.set(key, trial);
  trial.catch((error: unknown) => hasCode(error, "ERR_CANCELLED") && trials.delete(key));
  return unlessAborted(trial, signal);
}

async function judge(path: string, runner: Runner, timeoutMs: number): Promise<Findings> {
  const problem = `Cannot load the model ${JSON.stringify(path)}`;
  let cause = "it did not start";
  const parameters = [path, JSON.stringify(runner), hostIndex()];
  const {ending, message: stage} = await runChild("dist/draft/trial-child.js", parameters, timeoutMs).catch(
    (error: unknown): Result => ((cause = messageOf(error)), {ending: "ended"}),
  );
  if (ending === "interrupted") {
    const message = `${problem}: the process that tries it was ended by a signal, twice. Check that there is enough free memory, and try again.`;
    throw codedError("ERR_CANCELLED", message);
  }
  if (stage === "alone") {
    const message = `${problem}: llama.cpp crashes or hangs on it, so it is damaged or cannot run by itself. Download it again, or choose another draft model.`;
    throw codedError("ERR_BAD_MODEL_FILE", message);
  }
  if (stage === "together") {
    const message = `${problem}: llama.cpp crashes when several sequences use it at once. Use a context with one sequence, or choose another draft model.`;
    throw codedError("ERR_UNSUPPORTED_MODEL", message);
  }
  if (stage === undefined)
    warnVisibly(`No child process could try ${JSON.stringify(path)} (${cause}), so it is loaded untried.`);
  return {canShift: stage === "done"};
}
