// Loads a draft model with node-llama-cpp, for the devices and architectures that our llama.cpp lacks.

import type {Llama, LlamaModel} from "node-llama-cpp";
import {codedError, messageOf} from "../errors.js";
import {type Backend, hostBackend} from "./backend.js";

export interface HostLoadOptions {
  path: string;
  contextSize: number;
  threads: number;
  gpuLayers: number | undefined;
}

/** Sequences of one file share its weights, which go when the last of them does. */
const shared = new WeakMap<Llama, Map<string, {model: Promise<LlamaModel>; users: number}>>();

export async function loadOnHost(
  llama: Llama,
  options: HostLoadOptions,
): Promise<{backend: Backend; release(): Promise<void>}> {
  const {path, contextSize, threads, gpuLayers = "auto"} = options;
  const models = shared.get(llama) ?? new Map<string, {model: Promise<LlamaModel>; users: number}>();
  const key = `${gpuLayers} ${path}`;
  const entry = models.get(key) ?? {model: llama.loadModel({modelPath: path, gpuLayers}), users: 0};
  shared.set(llama, models.set(key, entry));
  entry.users++;
  const leave = async () => {
    if (--entry.users > 0) return;
    models.delete(key);
    await entry.model.then(
      (model) => model.dispose(),
      () => {},
    );
  };

  try {
    const model = await entry.model;
    // A sliding-window model could not take tokens back without the full cache.
    const context = await model.createContext({
      contextSize: Math.min(contextSize, model.trainContextSize),
      threads,
      swaFullCache: true,
    });
    return {backend: hostBackend(context.getSequence()), release: () => context.dispose().finally(leave)};
  } catch (cause) {
    await leave();
    const message = `Cannot load the model ${JSON.stringify(path)}: ${messageOf(cause)}. Give the path of a model that node-llama-cpp supports.`;
    throw codedError("ERR_UNSUPPORTED_MODEL", message, {cause});
  }
}
