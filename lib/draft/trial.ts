// llama.cpp ends the process over many a flaw in a model file, and no list of checks covers them all. So a child
// process tries each file first.

import {fork} from "node:child_process";
import {stat} from "node:fs/promises";
import type {Llama} from "node-llama-cpp";
import {codedError} from "../errors.js";
import {log} from "../logger.js";
import {inPackage} from "../package.js";
import {unlessAborted} from "../promises.js";

/** The child's time: this much, and more for a disk that reads 10 MB a second. */
const PATIENCE_MS = 30_000;
const SLOWEST_BYTES_PER_MS = 10_000;

/** Which llama.cpp is to run the file. */
export type Runner = {name: "native"; gpuLayers: number} | {name: "host"; gpu: Llama["gpu"]};

/** How far the child came. It ends with `done` after an ordinary error too, which the real load will meet again. */
export type Stage = "started" | "evaluated" | "done";

/** The last stage for each file that was tried. `undefined` if the child could not start. */
const trials = new Map<string, Promise<Stage | undefined>>();

/** Rejects if the file would end the process, and tells whether its cache can be shifted without doing so. */
export async function tryFile(path: string, runner: Runner, signal?: AbortSignal): Promise<{canShift: boolean}> {
  const file = await stat(path).catch(() => undefined);
  // The load itself names what is wrong here.
  if (!file?.isFile()) return {canShift: false};

  const key = JSON.stringify([file.dev, file.ino, file.size, file.mtimeMs, file.ctimeMs, runner]);
  const trial = trials.get(key) ?? runChild(path, runner, PATIENCE_MS + Math.ceil(file.size / SLOWEST_BYTES_PER_MS));
  trials.set(key, trial);
  const stage = await unlessAborted(trial, signal);
  if (stage === "started") {
    const message = `Cannot load the model ${JSON.stringify(path)}: llama.cpp crashes or hangs on it, so it is damaged or cannot run by itself. Download it again, or choose another draft model.`;
    throw codedError("ERR_BAD_MODEL_FILE", message);
  }
  return {canShift: stage === "done"};
}

async function runChild(path: string, runner: Runner, timeout: number): Promise<Stage | undefined> {
  const program = inPackage("dist/draft/trial-child.js");
  const env = {...process.env, ELECTRON_RUN_AS_NODE: "1", GGML_NO_BACKTRACE: "1"};
  let stage: Stage | undefined;
  await new Promise((resolve, reject) => {
    const child = fork(program, [path, JSON.stringify(runner)], {
      env,
      execArgv: [],
      stdio: "ignore",
      timeout,
      killSignal: "SIGKILL",
    });
    child.on("error", reject).on("close", resolve);
    child.on("message", (message: Stage) => (stage = message) === "done" && child.kill("SIGKILL"));
  }).catch(() => {});
  if (stage === undefined) log("warn", `No child process could try ${JSON.stringify(path)}, so it is loaded untried.`);
  return stage;
}
