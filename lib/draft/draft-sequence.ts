import {availableParallelism} from "node:os";
import {resolve} from "node:path";
import type {LlamaModel} from "node-llama-cpp";
import {checkInteger, checkLoadOptions, checkString, invalid, MOST_STATE_TOKENS} from "../checks.js";
import {disposedError, hasCode} from "../errors.js";
import {deviceOf} from "../host/device.js";
import type {Vocabulary} from "../host/vocabulary.js";
import {native} from "../native.js";
import {checkOptions} from "../options.js";
import type {Backend} from "./backend.js";
import {type HostLoadOptions, loadOnHost} from "./host-load.js";
import {loadNative} from "./native-load.js";
import {tryFile} from "./trial.js";

const ALL_LAYERS = 999;
const MOST_THREADS = 512;
const OPTIONS = ["modelPath", "contextSize", "threads", "gpuLayers", "signal", "onLoadProgress"] as const;

/** What `loadDraftSequence` loads, and how. */
export interface LoadDraftSequenceOptions {
  /** A GGUF file, or the first part of a split one. A relative path is resolved at the call. */
  modelPath: string;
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
  /** Cancels the load, which then rejects with the signal's reason. Default: none. */
  signal?: AbortSignal | undefined;
  /** Called with rising numbers from 0 to 1 while the draft model loads. Default: none. */
  onLoadProgress?: ((progress: number) => void) | undefined;
}

/** Loads a draft model with a context of its own. Sequences of one file share its weights. */
export function loadDraftSequence(options: LoadDraftSequenceOptions): Promise<DraftSequence> {
  return DraftSequence.open(options, false);
}

/** A draft model and its cache, for a predictor to draft on. Get one from `loadDraftSequence`. */
export class DraftSequence {
  readonly #options: HostLoadOptions;
  /** Absent while the model waits for a target whose node-llama-cpp can load it. */
  #backend: Backend | undefined;
  #release: (() => Promise<void>) | undefined;
  #move: Promise<Backend> | undefined;
  #disposal: Promise<void> | undefined;

  private constructor(options: HostLoadOptions, backend: Backend | undefined) {
    this.#options = options;
    this.#backend = backend;
    this.#release = backend && (async () => backend.sequence.dispose());
  }

  /** @internal With `mayWaitForHost`, a model that our llama.cpp cannot run is left for `backendFor` to load. */
  static async open(options: LoadDraftSequenceOptions, mayWaitForHost: boolean): Promise<DraftSequence> {
    const {
      modelPath,
      contextSize = 4096,
      threads,
      gpuLayers,
      signal,
      onLoadProgress,
    } = checkOptions("loadDraftSequence", options, OPTIONS);
    if (checkString("modelPath", modelPath) === "") throw invalid("modelPath", "the path of a GGUF file", modelPath);
    checkLoadOptions(options);
    const checked = {
      path: resolve(modelPath),
      contextSize: checkInteger("contextSize", contextSize, 2, MOST_STATE_TOKENS),
      threads: Math.min(checkInteger("threads", threads ?? 8, 0, MOST_THREADS) || MOST_THREADS, availableParallelism()),
      gpuLayers: gpuLayers === undefined ? undefined : checkInteger("gpuLayers", gpuLayers),
    };
    const backend = await loadNative({...checked, gpuLayers: gpuLayers ?? 0, signal, onLoadProgress}).catch((error) => {
      if (mayWaitForHost && hasCode(error, "ERR_UNSUPPORTED_MODEL", "ERR_UNSUPPORTED_CPU")) return undefined;
      throw error;
    });
    return new DraftSequence(checked, backend);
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

  /** @internal */
  get vocabulary(): Vocabulary | undefined {
    return this.#backend?.vocabulary;
  }

  /** @internal The model, moved to the GPU first if that is where it belongs beside this target. */
  async backendFor(target: LlamaModel): Promise<Backend> {
    if (this.disposed) throw disposedError("draft sequence");
    const {gpuLayers} = this.#options;
    const wantsGpu =
      gpuLayers === undefined ? deviceOf(target).device !== "cpu" : gpuLayers > 0 && target.llama.gpu !== false;
    if (!this.#move && this.#backend && !(wantsGpu && this.#backend.device === "cpu")) return this.#backend;
    return (this.#move ??= this.#moveTo(target));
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

  async #moveTo({llama}: LlamaModel): Promise<Backend> {
    const canStayNative = this.#backend !== undefined && native.buildInfo().gpu === llama.gpu;
    if (!this.#backend) await tryFile(this.modelPath, {name: "host", gpu: llama.gpu});
    await this.#release?.();
    if (canStayNative) {
      const backend = await loadNative({...this.#options, gpuLayers: ALL_LAYERS}).catch(() => undefined);
      this.#release = async () => backend?.sequence.dispose();
      if (backend) return (this.#backend = backend);
    }
    const {backend, release} = await loadOnHost(llama, this.#options);
    this.#release = release;
    return (this.#backend = backend);
  }
}
