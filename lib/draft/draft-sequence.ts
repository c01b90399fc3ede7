import type {Llama, LlamaModel} from "node-llama-cpp";
import {checkInteger, checkLoadOptions, MOST_STATE_TOKENS} from "../checks.js";
import {disposedError, hasCode} from "../errors.js";
import {deviceOf} from "../host/device.js";
import {absolutePath, download, isModelUri} from "../model-uri.js";
import {native} from "../native.js";
import {checkOptions} from "../options.js";
import type {Backend, LoadControls, LoadOptions} from "./backend.js";
import {loadOnHost} from "./host-load.js";
import {loadNative} from "./native-load.js";

const ALL_LAYERS = 999;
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
   * The layers to put on the GPU, from 0. If this build of foretoken has no GPU support, the target's
   * node-llama-cpp runs the model. Default: on the GPU if the target is, and otherwise 0.
   */
  gpuLayers?: number | undefined;
}

/** Loads a draft model with a context of its own. Sequences of one file share its weights. */
export function loadDraftSequence(options: LoadDraftSequenceOptions): Promise<DraftSequence> {
  return DraftSequence.open(options);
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
  #release: (() => Promise<void>) | undefined;
  #move: Promise<Backend> | undefined;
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
    await draft.#loadNative({...first, signal}, layers ?? 0).catch((error: unknown) => {
      if (!mayWaitForHost || !hasCode(error, "ERR_UNSUPPORTED_MODEL", "ERR_UNSUPPORTED_CPU")) throw error;
    });
    return draft;
  }

  /** The absolute path of the model's file. */
  get modelPath(): string {
    return this.#options.path;
  }

  /** The tokens that the draft model sees. */
  get contextSize(): number {
    return this.#backend?.capacity ?? this.#options.contextSize;
  }

  /** Whether `dispose` was called. */
  get disposed(): boolean {
    return this.#disposal !== undefined;
  }

  /** @internal The model, moved to the GPU first if that is where it belongs beside this target. */
  async backendFor(target: LlamaModel, controls: LoadControls = {}): Promise<Backend> {
    if (this.disposed) throw disposedError("draft sequence");
    const layers =
      target.llama.gpu === false ? 0 : (this.#gpuLayers ?? (deviceOf(target).device === "cpu" ? 0 : "max"));
    if (!this.#move && this.#backend && (layers === 0 || this.#backend.device !== "cpu")) return this.#backend;
    return (this.#move ??= this.#moveTo(target.llama, layers, controls).catch((error: unknown) => {
      this.#move = undefined;
      throw error;
    }));
  }

  /** Frees the cache, and the weights with their last sequence. Predictors that use it stop drafting from it. */
  dispose(): Promise<void> {
    const release = () => this.#release?.();
    return (this.#disposal ??= Promise.resolve(this.#move).then(release, release));
  }

  /** The same as `dispose`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.dispose();
  }

  /** Starts `dispose`. */
  [Symbol.dispose](): void {
    void this.dispose();
  }

  async #moveTo(llama: Llama, layers: number | "max", controls: LoadControls): Promise<Backend> {
    const release = this.#release;
    const canStayNative = this.#backend !== undefined && native.buildInfo().gpu === llama.gpu;
    // The host says why a model does not fit, so it gets the last word.
    let backend: Backend | undefined = canStayNative
      ? await this.#loadNative(controls, ALL_LAYERS).catch(() => undefined)
      : undefined;
    if (!backend)
      ({backend, release: this.#release} = await loadOnHost(llama, {...this.#options, ...controls}, layers));
    await release?.();
    return (this.#backend = backend);
  }

  async #loadNative(changes: Partial<LoadOptions>, layers: number): Promise<Backend> {
    const backend = await loadNative({...this.#options, ...changes}, layers);
    this.#release = backend.dispose;
    return (this.#backend = backend);
  }
}
