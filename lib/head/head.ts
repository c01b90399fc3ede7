// A context's draft head. It runs in the host's llama.cpp, in a context of its own, between the target's batches.

import {stat} from "node:fs/promises";
import type {LlamaContext, LlamaModel} from "node-llama-cpp";
import {Backend, type LoadControls} from "../draft/backend.js";
import {take, type Taken} from "../draft/cache.js";
import {Lender, type Turn} from "../draft/lender.js";
import {disposedError, messageOf} from "../errors.js";
import {deviceOf} from "../host/device.js";
import {Door} from "../host/door.js";
import {Batches, type BatchPart, hasFullWindowCache, keepAlive} from "../host/internals/context.js";
import {type Bytes, hasRoomFor, megabytes, noteUse} from "../host/internals/memory.js";
import {modelFile} from "../host/internals/model.js";
import {inLoadingTurn, type Loadable, loadBareModel, nativeModelOf} from "../host/internals/natives.js";
import {ContextKernels} from "../host/kernels.js";
import {notesOn} from "../host/notes.js";
import {threadsOf} from "../host/threads.js";
import {vocabularySize} from "../host/vocabulary.js";
import {unlessAborted} from "../promises.js";
import {contextBytes, createHeadContext, type HeadContext} from "./context.js";
import {fit, type HeadFile, headIn, type HeadName, headOf, sizesOf} from "./file.js";
import {NoHeadError, tryHead} from "./trial.js";

/** More than any context and draft have, so that the engine never shifts a head's text away from the target's. */
const UNLIMITED = 2 ** 30;

/** The head that drafts for this model without being named: the one that has been loaded with it. */
export function builtInHead(model: LlamaModel): HeadFile | undefined {
  return notesOn(nativeModelOf(model)).hasLoadedMtp ? headOf(modelFile(model) ?? "", model.fileInfo) : undefined;
}

/** The head that this file is for the model, if it is one. Any whole model but the target itself is a draft model. */
export async function headFor(model: LlamaModel, path: string): Promise<HeadFile | undefined> {
  const own = modelFile(model) ?? "";
  const [a, b] = await Promise.all([path, own].map((file) => stat(file, {bigint: true}).catch(() => undefined)));
  if (a && a.dev === b?.dev && a.ino === b.ino) return headOf(own, model.fileInfo);
  const head = await headIn(path);
  return head?.isInsideModel ? undefined : head;
}

/**
 * Where a head's weights come from. Those that were not loaded with their own model are mapped a second time, which
 * costs no memory but keeps them on the CPU.
 */
function placeOf(file: HeadFile, model: LlamaModel) {
  const isLoaded = file.isInsideModel && builtInHead(model) !== undefined;
  const isMappedOnly = file.isInsideModel && !isLoaded;
  return {isLoaded, isMappedOnly, device: isMappedOnly ? "cpu" : deviceOf(model).device};
}

/** About what the head will add to a context of this model. */
export async function bytesOfHead(
  file: HeadFile,
  model: LlamaModel,
  sequences: number,
  contextSize = Infinity,
): Promise<Bytes> {
  const sizes = await sizesOf(file);
  const bytes = contextBytes(sizes, sequences, contextSize) + (file.isInsideModel ? 0 : sizes.weightBytes);
  return placeOf(file, model).device === "cpu" ? {gpuVram: 0, cpuRam: bytes} : {gpuVram: bytes, cpuRam: 0};
}

/** It is loaded once for the context. Rejects with a `NoHeadError` if answers have to go on without it. */
export async function sharedHead(context: LlamaContext, file: HeadFile, controls: LoadControls): Promise<Taken<Head>> {
  const taken = await take(
    context,
    `head ${file.path}`,
    () => Head.open(context, file, controls.signal),
    controls.signal,
  );
  controls.onLoadProgress?.(1);
  return taken;
}

export class Head {
  static readonly #open = new WeakMap<LlamaContext, Set<Head>>();
  readonly #target: LlamaContext;
  /** What `dispose` does, the last first. */
  readonly #undo: (() => unknown)[] = [];
  #own!: HeadContext;
  #backend!: Backend;
  #disposal: Promise<void> | undefined;

  private constructor(
    target: LlamaContext,
    readonly name: HeadName,
  ) {
    this.#target = target;
  }

  static async open(target: LlamaContext, file: HeadFile, signal: AbortSignal | undefined): Promise<Head> {
    const {model} = target;
    await unlessAborted(tryHead(model.llama, file, {path: modelFile(model) ?? "", info: model.fileInfo}), signal);
    await Door.opened(target).catch(() => {
      const reason = `A head has to run in node-llama-cpp, which foretoken cannot reach into. ${Door.of(target).reason}`;
      throw target.disposed ? disposedError("context") : new NoHeadError(reason);
    });
    const head = new Head(target, file.name);
    try {
      head.#undo.push(keepAlive(target));
      await inLoadingTurn(model, () => head.#load(file, signal));
      await head.#start(file);
      if (target.disposed) throw disposedError("context");
      return head;
    } catch (error) {
      await head.dispose();
      signal?.throwIfAborted();
      throw target.disposed ? disposedError("context") : error;
    }
  }

  get disposed(): boolean {
    return this.#disposal !== undefined;
  }

  async backendFor(target: LlamaContext): Promise<Backend> {
    if (this.disposed || target !== this.#target)
      throw new Error("The head is disposed, or belongs to another context.");
    return this.#backend;
  }

  /** The target's memory is not freed before this has ended. */
  dispose(): Promise<void> {
    return (this.#disposal ??= this.#undo.reduceRight<Promise<void>>(
      (before, step) => before.then(async () => void (await step())).catch(() => {}),
      Promise.resolve(),
    ));
  }

  async #load(file: HeadFile, signal: AbortSignal | undefined): Promise<void> {
    const [target, {model}] = [this.#target, this.#target];
    const [{llama}, {isLoaded, isMappedOnly, device}] = [model, placeOf(file, model)];
    const needed = await bytesOfHead(file, model, target.totalSequences, target.contextSize);
    const lack = new NoHeadError(
      `The head needs about ${megabytes(needed)} that are not free. Give the context a smaller contextSize, or call enableSpeculation on the model before createContext, which keeps room for it.`,
    );
    if (!(await hasRoomFor(llama, needed))) throw lack;
    const own = <T extends Loadable>(object: T | undefined, isMapped = false): T => {
      if (!object) throw lack;
      this.#undo.push(() => object.dispose());
      if (!isMapped) this.#undo.push(noteUse(llama, object.getMemoryBreakdown()));
      return object;
    };
    const weights = isLoaded
      ? nativeModelOf(model)
      : own(
          await loadBareModel(llama, file.path, {gpuLayers: device === "cpu" ? 0 : UNLIMITED, isMappedOnly, signal}),
          isMappedOnly,
        );
    const created = await createHeadContext(llama, weights, fit(file, model.fileInfo), {
      door: Door.of(target).lend(),
      vocabularySize: vocabularySize(model),
      contextSize: Math.ceil((target.contextSize * target.totalSequences) / 256) * 256,
      batchSize: target.batchSize,
      sequences: target.totalSequences,
      threads: threadsOf(target),
      flashAttention: target.flashAttention,
      swaFullCache: hasFullWindowCache(target),
      ...(file.name === "assistant" && {
        kvCacheKeyType: target.kvCacheKeyType,
        kvCacheValueType: target.kvCacheValueType,
      }),
    }).catch((error: unknown) => {
      throw new NoHeadError(`This node-llama-cpp cannot run the head. ${messageOf(error)}`);
    });
    this.#undo.push(() => created?.door.stopKernels());
    own(created?.object);
    this.#own = created as HeadContext;
  }

  async #start(file: HeadFile): Promise<void> {
    const [target, {head, door}, batches] = [this.#target, this.#own, Batches.of(this.#target)];
    const [{device}, {parameters, bytesPerParameter, layerShare}] = [placeOf(file, target.model), await sizesOf(file)];
    // The target's being on the kernels shows that they are proved on this host.
    const kernels = device === "cpu" ? ContextKernels.of(target).arithmetic.kernels : "host";
    if (kernels !== "host") door.startKernels();
    const inTurn: Turn = (action) => batches.inTurn(() => (door.prepare(true), action()));
    const usesCpu = device === "cpu";
    const info = {
      placement: {
        usesCpu,
        usesGpu: !usesCpu,
        kernels,
        threads: threadsOf(target),
        parameters,
        bytes: parameters * bytesPerParameter,
      },
      slots: target.totalSequences,
      capacity: UNLIMITED,
      batchSize: head.longestBacklog,
      canShift: false,
      isPrivate: true,
      head: {longestBacklog: head.longestBacklog, guessesAtOnce: file.name === "dflash", layerShare},
    };
    const context = head.takeContext();
    this.#backend = new Backend(context, info, device, new Lender(target, context, true, inTurn));
    this.#undo.push(() => this.#backend.dispose());

    await inTurn(() => context.warmUp());

    const heads = Head.#open.get(target) ?? new Set();
    Head.#open.set(target, heads);
    const record = (parts: BatchPart[]) =>
      parts.forEach(({lane, start, first, tokens, outputs}) => head.record(lane, start, first, tokens, outputs));
    const switchOff = async () => {
      head.switchTap(false);
      // Another head of the context may read some of the same rows.
      for (const other of heads) other.#own.head.switchTap(true);
    };
    await batches.between(async () => {
      head.switchTap(true);
      heads.add(this);
      batches.after.add(record);
      this.#undo.push(
        () => (heads.delete(this), batches.after.delete(record), target.disposed || batches.between(switchOff)),
      );
    });
  }
}
