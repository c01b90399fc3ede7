// The host's native models and contexts, between the moment when they are made and the `init` that hands their
// parameters to llama.cpp. There, foretoken can ask for what the host has no option for.

import {type Llama, LlamaModel} from "node-llama-cpp";
import type {NativeContextParameters, NativeDoor, NativeModelParameters} from "../../../index.js";
import {native} from "../../native.js";
import {bindingsOf, type NativeContext} from "./context.js";
import type {Bytes} from "./memory.js";
import {replaceMembers} from "./replace.js";

export interface Loadable {
  /** It can be called again after it has failed. */
  init(): Promise<boolean>;
  getMemoryBreakdown(): Bytes;
  dispose(): unknown;
}

/** The host's `AddonModel`. */
export interface NativeModel extends Loadable {
  abortActiveModelLoad(): void;
}

export interface ModelOptions {
  gpuLayers: number;
  useMmap?: boolean;
  /** Set for the models of the host's estimates. */
  noAlloc?: boolean;
  vocabOnly?: boolean;
  hasLoadAbortSignal?: boolean;
}

export interface ContextOptions {
  /** Of all sequences together. */
  contextSize: number;
  batchSize: number;
  sequences: number;
  threads: number;
  flashAttention?: boolean | "auto";
  kvCacheKeyType?: number;
  kvCacheValueType?: number;
  swaFullCache?: boolean;
  embeddings?: boolean;
}

/** A context that the host has no `LlamaContext` for. */
export interface BareContext {
  object: NativeContext;
  door: NativeDoor;
}

export const nativeModelOf = (model: LlamaModel): NativeModel => (model as unknown as {_model: NativeModel})._model;

/** The path of the host's addon. An empty checkpoint is the one object of it that costs nothing to make and to drop. */
export function hostFileOf(llama: Llama): string {
  return native.addonFileOf(new (bindingsOf({llama}).AddonContextSequenceCheckpoint)());
}

/** Loads a file with its MTP layers. Resolves to nothing if llama.cpp refuses it. */
export async function loadBareModel(
  llama: Llama,
  path: string,
  {gpuLayers, isMappedOnly, signal}: {gpuLayers: number; isMappedOnly: boolean; signal?: AbortSignal | undefined},
): Promise<NativeModel | undefined> {
  const model = new (bindingsOf({llama}).AddonModel)(path, {gpuLayers, useMmap: true, hasLoadAbortSignal: true});
  const parameters = new native.NativeModelParameters(model, gpuLayers);
  parameters.setLoadsMtp(true);
  if (isMappedOnly) parameters.forbidRepacking();
  const abort = () => model.abortActiveModelLoad();
  signal?.addEventListener("abort", abort);
  const isLoaded = await model.init().finally(() => signal?.removeEventListener("abort", abort));
  return isLoaded ? model : undefined;
}

/** Resolves to nothing if llama.cpp refuses it. Its door is not confirmed yet. */
export async function createBareContext(
  llama: Llama,
  model: NativeModel,
  options: ContextOptions,
  edit: (parameters: NativeContextParameters) => void = () => {},
): Promise<BareContext | undefined> {
  const object = new (bindingsOf({llama}).AddonContext)(model, options);
  const parameters = new native.NativeContextParameters(object, model, options.batchSize, options.sequences);
  edit(parameters);
  if (!(await object.init())) return undefined;
  // The door recognizes the parameters by this field too.
  parameters.setTarget(undefined);
  return {object, door: new native.NativeDoor(object, model, options.batchSize, options.sequences)};
}

/** Runs one batch, with an output for each token. Only for a child process, in which nothing else uses the context. */
export async function evaluateBare(
  context: NativeContext,
  parts: {lane: number; start: number; tokens: number[]}[],
): Promise<void> {
  context.initBatch(parts.flatMap(({tokens}) => tokens).length);
  for (const {lane, start, tokens} of parts)
    context.addToBatch(lane, start, Uint32Array.from(tokens), Uint32Array.from(tokens.keys()));
  await context.decodeBatch();
}

/** Stands in for an object's `init`. `parameters` throws the reason if they cannot be found. */
export type AroundInit<Parameters> = (init: () => Promise<boolean>, parameters: () => Parameters) => Promise<boolean>;

type ModelWatcher = (
  path: string,
  options: ModelOptions,
  model: NativeModel,
) => AroundInit<NativeModelParameters> | undefined;
type ContextWatcher = (
  options: ContextOptions,
  context: NativeContext,
) => AroundInit<NativeContextParameters> | undefined;

const modelWatchers = new WeakMap<Llama, Set<ModelWatcher>>();
/** By the model, so that a watcher lives no longer than that. */
const contextWatchers = new WeakMap<NativeModel, ContextWatcher[]>();

/** Shows the watcher each native model that the host makes, until the result is called. */
export function watchModels(llama: Llama, watcher: ModelWatcher): () => void {
  const all = startWatching(llama).add(watcher);
  return () => void all.delete(watcher);
}

/** The same for the native contexts of one model. Of several watchers, the latest counts. */
export function watchContexts(model: LlamaModel, watcher: ContextWatcher): () => void {
  const all = contextWatchers.get(nativeModelOf(model)) ?? [];
  startWatching(model.llama);
  contextWatchers.set(nativeModelOf(model), (all.push(watcher), all));
  return () => void (all.includes(watcher) && all.splice(all.indexOf(watcher), 1));
}

function startWatching(llama: Llama): Set<ModelWatcher> {
  const known = modelWatchers.get(llama);
  if (known) return known;
  const [all, bindings] = [new Set<ModelWatcher>(), bindingsOf({llama})];
  bindings.AddonModel = new Proxy(bindings.AddonModel, {
    construct(Real, [path, options]) {
      const model = new Real(path, options);
      const around = [...all].map((watcher) => watcher(path, options, model)).find(Boolean);
      return withInit(model, around, () => new native.NativeModelParameters(model, options.gpuLayers));
    },
  });
  bindings.AddonContext = new Proxy(bindings.AddonContext, {
    construct(Real, [model, options]) {
      const context = new Real(model, options);
      const find = () => new native.NativeContextParameters(context, model, options.batchSize, options.sequences);
      return withInit(context, contextWatchers.get(model)?.at(-1)?.(options, context), find);
    },
  });
  modelWatchers.set(llama, all);
  return all;
}

function withInit<Found>(object: Loadable, around: AroundInit<Found> | undefined, find: () => Found): Loadable {
  const init = object.init.bind(object);
  // The object must not keep the watcher alive.
  if (around) replaceMembers(object, {init: () => (Reflect.deleteProperty(object, "init"), around(init, find))});
  return object;
}

/**
 * Runs `action` while the host loads no model and creates no context. It does not export that lock, so a stand-in for the
 * model begins to create a context, and is stopped at its first question.
 */
export async function inLoadingTurn<T>(model: LlamaModel, action: () => Promise<T>): Promise<T> {
  let result: Promise<T> | undefined;
  const resolveContextContextSize = () => (result = action()).then(() => Promise.reject(new Error("It is done.")));
  const stand = new Proxy(model, {
    get: (target, name) =>
      name === "fileInsights" ? {configurationResolver: {resolveContextContextSize}} : Reflect.get(target, name),
  });
  const failure = await LlamaModel.prototype.createContext.call(stand).catch((error: unknown) => error);
  return result ?? Promise.reject(failure);
}
