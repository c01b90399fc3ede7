// Has a child process (child.ts) try the door and the kernels.

import {mkdtemp, rm, writeFile} from "node:fs/promises";
import {tmpdir} from "node:os";
import {join} from "node:path";
import type {Llama} from "node-llama-cpp";
import {runChild} from "../../child/start.js";
import {tinyModel} from "./model.js";
import type {Verdict} from "./verdict.js";

/** It takes less than a second, but starting a GPU's driver can take far longer. */
const PATIENCE_MS = 120_000;

/** What the child needs to load the same host as this process. */
export interface Task extends Pick<Llama, "gpu" | "buildType" | "cmakeOptions"> {
  file: string;
  modelPath: string;
}

/** The child says what it is about to try, and then whether that has failed. */
export interface Progress {
  stage: "starting" | keyof Verdict | "done";
  failure?: string;
}

/** Rejects if the child comes to no verdict, which says nothing about the host. */
export async function prove({gpu, buildType, cmakeOptions}: Llama, file: string): Promise<Verdict> {
  const folder = await mkdtemp(join(tmpdir(), "foretoken-"));
  try {
    const task: Task = {gpu, buildType, cmakeOptions, file, modelPath: join(folder, "tiny.gguf")};
    await writeFile(task.modelPath, tinyModel());
    const {ending, message} = await runChild("dist/host/proof/child.js", [JSON.stringify(task)], PATIENCE_MS);
    const {stage, failure}: Progress = JSON.parse(message ?? '{"stage": "starting"}');
    if (ending === "interrupted") throw new Error("a signal ended it");
    if (stage === "starting") throw new Error(failure ?? "it did not start");
    if (stage === "done") return {};
    const [fate, tried] = [
      ending === "hung" ? "hung" : "crashed",
      stage === "door" ? "reaching into it" : "running the kernels on it",
    ];
    const reason = `This node-llama-cpp is new to foretoken, and a child process ${fate} when it tried ${tried}. A newer foretoken may know it.`;
    return {[stage]: failure ?? reason};
  } finally {
    await rm(folder, {recursive: true, force: true, maxRetries: 3}).catch(() => {});
  }
}
