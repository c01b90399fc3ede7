import type {Llama} from "node-llama-cpp";
import type {ModelInfo, NativeDraftContext, NativeEngine, NativeModel} from "../../index.js";
import {threadLimit} from "../host/threads.js";
import type {Lender} from "./lender.js";
import {listenerFor} from "./listener.js";

/** What a load tells and can be told. */
export interface LoadControls {
  /** Cancels the load, which then rejects with the signal's reason. Default: none. */
  signal?: AbortSignal | undefined;
  /** Called with rising numbers from 0 to 1 while the draft model loads. Default: none. */
  onLoadProgress?: ((progress: number) => void) | undefined;
}

export interface LoadOptions extends LoadControls {
  path: string;
  /** The sequences that it has a cache for, each of `contextSize` tokens. */
  slots: number;
  contextSize: number;
  threads: number;
  /** Whether its caches are emptied when a sequence ends. */
  isPrivate: boolean;
}

/** A draft model that is ready to run, in foretoken's llama.cpp or in a context that is borrowed from the host. */
export class Backend {
  isDisposed = false;
  readonly #models = new WeakMap<NativeEngine, Promise<NativeModel>>();
  /** Each holds megabytes that the garbage collector does not see, but also keeps its engine alive. */
  #toClose: WeakRef<NativeModel>[] = [];

  constructor(
    readonly context: NativeDraftContext,
    readonly info: ModelInfo,
    readonly device: string,
    readonly lender?: Lender,
  ) {}

  get name(): "native" | "host" {
    return this.lender ? "host" : "native";
  }

  /** Brings it into an engine, once for all sequences. Rejects if its tokens cannot become the target's. */
  modelIn(engine: NativeEngine, llama: Llama): Promise<NativeModel> {
    const model = this.#models.get(engine) ?? this.#addTo(engine, llama);
    this.#models.set(engine, model);
    return model;
  }

  dispose(): Promise<void> {
    this.isDisposed = true;
    for (const held of this.#toClose.splice(0)) held.deref()?.close();
    return this.context.dispose();
  }

  async #addTo(engine: NativeEngine, llama: Llama): Promise<NativeModel> {
    const {info, context, lender} = this;
    const placement = {...info.placement, threads: Math.min(info.placement.threads, threadLimit(llama))};
    const model = await engine.addModel({...info, placement}, context, lender?.texts, listenerFor(lender));
    this.#toClose = [...this.#toClose.filter((held) => held.deref()), new WeakRef(model)];
    if (this.isDisposed) model.close();
    return model;
  }
}
