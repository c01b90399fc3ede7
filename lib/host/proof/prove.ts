// Has a child process try the door and the kernels (child.ts), the ways to take a draft back (rollback-child.ts), or
// copies of grammars (grammar-child.ts).

import {mkdtemp, rm, writeFile} from "node:fs/promises";
import {tmpdir} from "node:os";
import {join} from "node:path";
import type {Llama} from "node-llama-cpp";
import {runChild} from "../../child/start.js";
import {tinyModel} from "./model.js";
import {buildOf, type HostBuild} from "./same-host.js";
import {PROGRAMS, type Subject, type Verdict} from "./verdict.js";

/** It takes less than a second, but starting a GPU's driver can take far longer. */
const PATIENCE_MS = 120_000;

/** What the child needs to load the same host as this process. */
export interface Task extends HostBuild {
  modelPath: string;
}

/** The child says what it is about to try, and then whether that has failed. */
export interface Progress {
  stage: "starting" | keyof Verdict | "done";
  failure?: string;
}

/** Rejects if the child comes to no verdict, which says nothing about the host. */
export async function prove(llama: Llama, file: string, subject: Subject): Promise<Verdict> {
  const folder = await mkdtemp(join(tmpdir(), "foretoken-"));
  try {
    const task: Task = {...buildOf(llama, file), modelPath: join(folder, "tiny.gguf")};
    await writeFile(task.modelPath, tinyModel(subject === "rollback"));
    const {ending, message} = await runChild(PROGRAMS[subject], [JSON.stringify(task)], PATIENCE_MS);
    const {stage, failure}: Progress = JSON.parse(message ?? '{"stage": "starting"}');
    if (ending === "interrupted") throw new Error("a signal ended it");
    if (stage === "starting") throw new Error(failure ?? "it did not start");
    if (stage === "done") return {};
    const fate = ending === "hung" ? "hung" : "crashed";
    const tried = {
      door: "reaching into it",
      kernels: "running the kernels on it",
      speed: "timing the kernels",
      rollback: "taking a draft back",
      grammar: "copying a grammar",
    }[stage];
    const reason = `This node-llama-cpp is new to foretoken, and a child process ${fate} when it tried ${tried}. A newer foretoken may know it.`;
    return {[stage]: failure ?? reason};
  } finally {
    await rm(folder, {recursive: true, force: true, maxRetries: 3}).catch(() => {});
  }
}
