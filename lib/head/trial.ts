// A head rests on fields and functions that llama.cpp does not promise, and a head that does not fit can end the process.
// So a child process runs each pair of head and target first (trial-child.ts). It maps both files and uses the CPU alone,
// so it takes no room of its own. What it finds is kept in the user's cache folder.

import {stat} from "node:fs/promises";
import type {GgufFileInfo, Llama} from "node-llama-cpp";
import type {HeadSetup} from "../../index.js";
import {cacheFolder, keptOr} from "../cache.js";
import {patienceFor, runChild} from "../child/start.js";
import {codedError, messageOf} from "../errors.js";
import {hostFileOf} from "../host/internals/natives.js";
import {buildOf, type HostBuild} from "../host/proof/same-host.js";
import {fingerprintOf} from "../host/proof/verdict.js";
import {inPackage} from "../package.js";
import {fit, type HeadFile, mismatchError} from "./file.js";

const PROGRAM = "dist/head/trial-child.js";

/** The head cannot be used on this host or in this much memory. Answers go on without it. */
export class NoHeadError extends Error {}

export interface Task extends HostBuild {
  fit: Pick<HeadSetup, "kind" | "layers">;
  targetPath: string;
  /** Absent if it is inside the target's file. */
  headPath: string | undefined;
  vocabularySize: number;
}

/** The child says what it is about to try. `lack` is what the host lacks, if that is why it has stopped. */
export interface Progress {
  stage: "target" | "loading" | "context" | "tap" | "guessing" | "done";
  lack?: string;
}

/** Rejects with a coded error if the head is at fault, and otherwise with a `NoHeadError`. */
export async function tryHead(llama: Llama, head: HeadFile, target: {path: string; info: GgufFileInfo}): Promise<void> {
  const pair = {
    fit: fit(head, target.info),
    targetPath: target.path,
    headPath: head.isInsideModel ? undefined : head.path,
    vocabularySize: target.info.metadata.tokenizer.ggml.tokens.length,
  };
  const lookUp = async () => {
    const task = {...buildOf(llama, hostFileOf(llama)), ...pair};
    const key = [await fingerprintOf(task.file, inPackage(PROGRAM), target.path, head.path), pair.fit];
    return keptOr(cacheFolder("verdicts"), key, () => run(task, target.info.splicedParts));
  };
  const {stage, lack} = await lookUp().catch((error: unknown) => {
    throw new NoHeadError(`The head is not used, because no child process could try it: ${messageOf(error)}`);
  });
  if (lack) throw new NoHeadError(`This node-llama-cpp cannot run heads. ${lack}`);
  if (stage === "loading") {
    const message = `Cannot load the head ${JSON.stringify(head.path)}: llama.cpp refuses it, so it is damaged or too new. Download it again, or upgrade node-llama-cpp.`;
    throw codedError("ERR_BAD_MODEL_FILE", message);
  }
  const {architecture} = target.info.metadata.general;
  if (stage === "tap")
    throw mismatchError(
      head,
      `llama.cpp cannot give the hidden rows of the architecture ${JSON.stringify(architecture)}`,
    );
  if (stage !== "done") throw mismatchError(head, "llama.cpp fails or crashes when it runs the two together");
}

/** Rejects if the child comes to no verdict, which says nothing about the pair. */
async function run(task: Task, parts: number): Promise<Progress> {
  const patience = patienceFor((await stat(task.targetPath)).size * parts);
  const {ending, message} = await runChild(PROGRAM, [JSON.stringify(task)], patience);
  const progress: Progress | undefined = message === undefined ? undefined : JSON.parse(message);
  if (ending !== "ended") throw new Error(ending === "hung" ? "it took too long." : "a signal ended it.");
  if (!progress || (progress.stage === "target" && !progress.lack)) throw new Error("it could not load the target.");
  return progress;
}
