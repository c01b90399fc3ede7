import {stat} from "node:fs/promises";
import {availableParallelism} from "node:os";
import {basename, resolve} from "node:path";
import {getLlama, LlamaLogLevel, type LlamaModel, resolveModelFile} from "node-llama-cpp";
import {DraftSequence} from "../draft/draft-sequence.js";
import {checkDraftFits} from "../draft/source.js";
import {messageOf} from "../errors.js";
import {isModelUri} from "../model-uri.js";
import {numeric} from "./arguments.js";
import {withProgress} from "./terminal.js";

/** The absolute path of a model, which is downloaded first if it is a URI. */
export async function locate(model: string): Promise<string> {
  if (isModelUri(model)) {
    return withProgress(`Fetching ${model}`, (report) =>
      resolveModelFile(model, {
        cli: false,
        onProgress: ({downloadedSize, totalSize}) => report(downloadedSize / totalSize),
      }),
    ).catch((cause: unknown) => {
      throw new Error(`Cannot download ${model}: ${messageOf(cause)}`, {cause});
    });
  }
  const found = await stat(model).catch(() => undefined);
  if (!found?.isFile())
    throw new Error(`${model} ${found ? "is not a file" : "does not exist"}. Give a GGUF file or an hf: URI.`);
  return resolve(model);
}

export async function loadTarget(
  modelPath: string,
  options: {threads?: string | undefined; cpu?: boolean | undefined},
): Promise<LlamaModel> {
  const threads = numeric("threads", options.threads, 0, 512);
  const llama = await getLlama({gpu: options.cpu ? false : "auto", logLevel: LlamaLogLevel.disabled});
  // The host's default is at least 4, which crawls on fewer cores.
  llama.maxThreads = threads || Math.min(llama.cpuMathCores, availableParallelism());
  return withProgress(`Loading ${basename(modelPath)}`, (onLoadProgress) =>
    llama.loadModel({modelPath, onLoadProgress}),
  ).catch((cause: unknown) => {
    throw new Error(`Cannot load ${modelPath}: ${messageOf(cause)}`, {cause});
  });
}

/** Throws now what the first answer with this draft model would. */
export async function checkDraft(modelPath: string, target: LlamaModel): Promise<void> {
  const draft = await withProgress(`Loading ${basename(modelPath)}`, (onLoadProgress) =>
    DraftSequence.open({modelPath, contextSize: 16, onLoadProgress}, true),
  );
  try {
    await draft.backendFor(target);
    checkDraftFits(draft, target);
  } finally {
    await draft.dispose();
  }
}
