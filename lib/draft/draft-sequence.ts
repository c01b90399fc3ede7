import type {LlamaContext} from "node-llama-cpp";
import {checkInteger, checkLoadOptions, MOST_STATE_TOKENS} from "../checks.js";
import {disposedError, hasCode} from "../errors.js";
import {deviceOf} from "../host/device.js";
import {ClosedDoorError, Door} from "../host/door.js";
import {threadsOf} from "../host/threads.js";
import {absolutePath, download, isModelUri} from "../model-uri.js";
import {native} from "../native.js";
import {checkOptions} from "../options.js";
import type {Backend, LoadControls, LoadOptions} from "./backend.js";
import {take, type Taken} from "./cache.js";
import {loadOnHost} from "./host-load.js";
import {loadNative} from "./native-load.js";

/** A longer history adds little to a small model's guesses, and makes each of its steps dearer. */
export const LONGEST_SHARED_CONTEXT = 4096;
const MOST_THREADS = 512;
const OPTIONS = ["modelPath", "contextSize", "threads", "gpuLayers", "signal", "onLoadProgress"] as const;

/** What `loadDraftSequence` loads, and how. */
export interface LoadDraftSequenceOptions extends LoadControls {
  /**
   * A GGUF file, or the first part of a split one: its path, which is resolved at the call, its file URL, or an
   * `hf:` or `https:` URI that node-llama-cpp downloads.
   */
  modelPath: string | URL;
  /**
   * The tokens that the draft model sees, from 2 to 8,388,608, lowered to what it was trained with.
   * It may be less than the target's. Default: 4096.
   */
  contextSize?: number | undefined;
  /** CPU threads, up to 512, or 0 for all. It uses no more than the processors or the host's `maxThreads`. Default: 8. */
  threads?: number | undefined;
  /**
   * The layers to put on the GPU, from 0. With any there, the target's node-llama-cpp loads the model.
   * Default: on the GPU if the target is, and otherwise 0.
   */
  gpuLayers?: number | undefined;
}

/** Loads a draft model with a context of its own. Sequences of one file share its weights. */
export function loadDraftSequence(options: LoadDraftSequenceOptions): Promise<DraftSequence> {
  return DraftSequence.open(options);
}

/** The draft model that belongs to a context. It is loaded once, with a cache for each of the context's sequences. */
export async function sharedDraft(
  context: LlamaContext,
  modelPath: string,
  controls: LoadControls,
): Promise<Taken<DraftSequence>> {
  const load = async () => {
    const [contextSize, threads] = [Math.min(context.contextSize, LONGEST_SHARED_CONTEXT), threadsOf(context)];
    const purpose = {
      slots: context.totalSequences,
      mayWaitForHost: true,
      willMove: deviceOf(context.model).device !== "cpu",
    };
    const draft = await DraftSequence.open({...controls, modelPath, contextSize, threads}, purpose);
    try {
      if (!context.disposed) await draft.backendFor(context, controls).catch(ClosedDoorError.ignore);
      if (context.disposed) throw disposedError("context");
      return draft;
    } catch (error) {
      await draft.dispose();
      throw error;
    }
  };
  let isOwnLoad = false;
  const taken = await take(context, modelPath, () => ((isOwnLoad = true), load()), controls.signal);
  if (!isOwnLoad) controls.onLoadProgress?.(1);
  return taken;
}

interface Purpose {
  /** For a context's own draft model: its number of sequences. */
  slots?: number;
  /** Whether a model that our llama.cpp cannot run is left for `backendFor` to load. */
  mayWaitForHost?: boolean;
  /** Whether the load that takes time is the one in `backendFor`. */
  willMove?: boolean;
}

/** A draft model and its cache, for a predictor to draft on. Get one from `loadDraftSequence`. */
export class DraftSequence {
  readonly #options: LoadOptions;
  readonly #gpuLayers: number | undefined;
  /** Absent while the model waits for a target whose node-llama-cpp can load it. */
  #backend: Backend | undefined;
  #move: Promise<Taken<Backend>> | undefined;
  #disposal: Promise<void> | undefined;

  private constructor(options: LoadOptions, gpuLayers: number | undefined) {
    this.#options = options;
    this.#gpuLayers = gpuLayers;
  }

  /** @internal */
  static async open(
    options: LoadDraftSequenceOptions,
    {slots, mayWaitForHost, willMove}: Purpose = {},
  ): Promise<DraftSequence> {
    const {
      modelPath,
      contextSize = 4096,
      threads,
      gpuLayers,
      signal,
    } = checkOptions("loadDraftSequence", options, OPTIONS);
    checkLoadOptions(options);
    const checked = {
      slots: slots ?? 1,
      isPrivate: slots !== undefined,
      contextSize: checkInteger("contextSize", contextSize, 2, MOST_STATE_TOKENS),
      threads: Math.min(checkInteger("threads", threads ?? 8, 0, MOST_THREADS) || MOST_THREADS, native.cores()),
    };
    const layers = gpuLayers === undefined ? undefined : checkInteger("gpuLayers", gpuLayers);
    const path = isModelUri(modelPath) ? await download(modelPath, signal) : absolutePath("modelPath", modelPath);
    const draft = new DraftSequence({...checked, path}, layers);
    // A model that will move needs no more here than to show that its file is sound.
    const first = willMove ? {slots: 1, contextSize: 2} : {onLoadProgress: options.onLoadProgress};
    draft.#backend = await loadNative({...draft.#options, ...first, signal}).catch((error: unknown) => {
      if (!mayWaitForHost || !hasCode(error, "ERR_UNSUPPORTED_MODEL", "ERR_UNSUPPORTED_CPU")) throw error;
      return undefined;
    });
    return draft;
  }

  /** The absolute path of the model's file. */
  get modelPath(): string {
    return this.#options.path;
  }

  /** The tokens that the draft model sees. */
  get contextSize(): number {
    return this.#backend?.info.capacity ?? this.#options.contextSize;
  }

  /** Whether `dispose` was called. */
  get disposed(): boolean {
    return this.#disposal !== undefined;
  }

  /** @internal The model, moved to the GPU first if that is where it belongs beside this target. */
  async backendFor(target: LlamaContext, controls: LoadControls = {}): Promise<Backend> {
    if (this.disposed) throw disposedError("draft sequence");
    const {model} = target;
    const layers = model.llama.gpu === false ? 0 : (this.#gpuLayers ?? (deviceOf(model).device === "cpu" ? 0 : "max"));
    if (!this.#move && this.#backend && layers === 0) return this.#backend;
    this.#move ??= this.#moveBeside(target, layers, controls).catch((error: unknown) => {
      this.#move = undefined;
      throw error;
    });
    return (await this.#move).value;
  }

  /** Frees the cache, and the weights with their last sequence. Predictors that use it stop drafting from it. */
  dispose(): Promise<void> {
    const release = (moved?: Taken<Backend>) => (moved ? moved.release() : this.#backend?.dispose());
    return (this.#disposal ??= Promise.resolve(this.#move).then(release, () => release()));
  }

  /** The same as `dispose`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.dispose();
  }

  /** Starts `dispose`. */
  [Symbol.dispose](): void {
    void this.dispose();
  }

  async #moveBeside(target: LlamaContext, layers: number | "max", controls: LoadControls): Promise<Taken<Backend>> {
    await Door.opened(target);
    const moved = await loadOnHost(target.model.llama, {...this.#options, ...controls}, layers);
    await this.#backend?.dispose();
    this.#backend = moved.value;
    return moved;
  }
}
