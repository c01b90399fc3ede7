import {stat} from "node:fs/promises";
import {basename} from "node:path";
import {getLlama, LlamaLogLevel, type LlamaModel} from "node-llama-cpp";
import {messageOf} from "../errors.js";
import {loadWithHead} from "../head/built-in.js";
import {enableSpeculation, type PredictorStats} from "../index.js";
import {absolutePath, download, isModelUri} from "../model-uri.js";
import {native} from "../native.js";
import {numeric} from "./arguments.js";
import {withProgress} from "./terminal.js";

/** The absolute path of a model, which is downloaded first if it is a URI. */
export async function locate(model: string): Promise<string> {
  if (isModelUri(model)) return withProgress(`Fetching ${model}`, (report) => download(model, undefined, report));
  const path = absolutePath("A model", model);
  const found = await stat(path).catch(() => undefined);
  if (!found?.isFile())
    throw new Error(`${model} ${found ? "is not a file" : "does not exist"}. Give a GGUF file or an hf: URI.`);
  return path;
}

/** @param withHead Whether to load an MTP head in its file too. */
export async function loadTarget(
  modelPath: string,
  options: {threads?: string | undefined; cpu?: boolean | undefined},
  withHead = false,
): Promise<LlamaModel> {
  const threads = numeric("threads", options.threads, 0, 512);
  // The host's only build for Apple silicon is the one with Metal. Asking for another would have it compile llama.cpp.
  const hasCpuBuild = process.platform !== "darwin" || process.arch !== "arm64";
  const llama = await getLlama({gpu: options.cpu && hasCpuBuild ? false : "auto", logLevel: LlamaLogLevel.disabled});
  // The host's default is at least 4, which crawls on fewer cores.
  llama.maxThreads = threads || Math.min(llama.cpuMathCores, native.cores());
  return withProgress(`Loading ${basename(modelPath)}`, (onLoadProgress) => {
    const load = () => llama.loadModel({modelPath, onLoadProgress, ...(options.cpu && {gpuLayers: 0})});
    return withHead ? loadWithHead(llama, {modelPath}, load) : load();
  }).catch((cause: unknown) => {
    throw new Error(`Cannot load ${modelPath}: ${messageOf(cause)}`, {cause});
  });
}

/** Throws now what the first answer with this draft model or head would, and why a head is left out. */
export async function checkDraft(draftModelPath: string, target: LlamaModel): Promise<PredictorStats> {
  const context = await target.createContext({contextSize: 16});
  try {
    const speculation = await withProgress(`Loading ${basename(draftModelPath)}`, (onLoadProgress) =>
      enableSpeculation(context, {draftModelPath, onLoadProgress}),
    );
    const {stats} = speculation;
    if (stats.backend === undefined) throw new Error(stats.offReason ?? stats.headReason);
    return stats;
  } finally {
    await context.dispose();
  }
}
