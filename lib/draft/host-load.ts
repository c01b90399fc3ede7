// Loads a draft model with node-llama-cpp, for the devices and architectures that our llama.cpp lacks.

import {InsufficientMemoryError, type Llama, type LlamaModel} from "node-llama-cpp";
import {codedError, messageOf} from "../errors.js";
import {type Backend, hostBackend, type LoadOptions} from "./backend.js";
import {tryFile} from "./trial.js";

/** As many as foretoken's own llama.cpp keeps. */
const CHECKPOINTS = {max: 4};

/** Sequences of one file share its weights, which go when the last of them does. */
const shared = new WeakMap<Llama, Map<string, {model: Promise<LlamaModel>; users: number}>>();

/** @param gpuLayers Never the host's `"auto"`, which would put on the CPU what does not fit. */
export async function loadOnHost(
  llama: Llama,
  options: LoadOptions,
  gpuLayers: number | "max",
): Promise<{backend: Backend; release(): Promise<void>}> {
  const {path, slots, contextSize, threads, isPrivate, signal, onLoadProgress} = options;
  await tryFile(path, {name: "host", gpu: llama.gpu, gpuLayers, slots}, signal);
  const models = shared.get(llama) ?? new Map<string, {model: Promise<LlamaModel>; users: number}>();
  const key = `${gpuLayers} ${path}`;
  const isFirst = !models.has(key);
  const load = () => llama.loadModel({modelPath: path, gpuLayers, loadSignal: signal, onLoadProgress});
  const entry = models.get(key) ?? {model: load(), users: 0};
  shared.set(llama, models.set(key, entry));
  entry.users++;
  const leave = async () => {
    if (--entry.users > 0) return;
    if (models.get(key) === entry) models.delete(key);
    await (await entry.model.catch(() => undefined))?.dispose();
  };

  let model: LlamaModel | undefined;
  try {
    model = await entry.model;
    // A sliding-window model could not take tokens back without the full cache.
    const context = await model.createContext({
      contextSize: Math.min(contextSize, model.trainContextSize),
      sequences: slots,
      threads,
      swaFullCache: true,
      createSignal: signal,
    });
    const next = () => context.getSequence({checkpoints: CHECKPOINTS});
    const backend = hostBackend([next(), ...Array.from({length: slots - 1}, next)], isPrivate);
    return {backend, release: () => context.dispose().finally(leave)};
  } catch (cause) {
    if (!model && models.get(key) === entry) models.delete(key);
    await leave();
    signal?.throwIfAborted();
    // The load may have been another caller's, who has cancelled it.
    if (!model && !isFirst) return loadOnHost(llama, options, gpuLayers);
    const lacksMemory = cause instanceof InsufficientMemoryError || /VRAM|out of .*memory/i.test(messageOf(cause));
    const problem = `Cannot load the model ${JSON.stringify(path)}: ${messageOf(cause)}.`;
    if (gpuLayers !== 0 && (lacksMemory || model))
      throw codedError(
        "ERR_OUT_OF_VRAM",
        `${problem} Too little VRAM is left for it. A context takes all that is free unless it is given a contextSize, so give the target's one. Or run the draft on the CPU, from loadDraftSequence with gpuLayers: 0.`,
        {cause},
      );
    if (lacksMemory || model)
      throw codedError("ERR_CONTEXT_CREATION", `${problem} Try a smaller contextSize.`, {cause});
    throw codedError("ERR_UNSUPPORTED_MODEL", `${problem} Give the path of a model that node-llama-cpp supports.`, {
      cause,
    });
  }
}
