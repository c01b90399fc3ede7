// An enabled context for embeddings or reranking. Nothing is generated there, so it only gets the kernels.

import type {LlamaContext} from "node-llama-cpp";
import {Door} from "../host/door.js";
import {ContextKernels, type Lease} from "../host/kernels.js";
import {idleStatus, type Status} from "../predictors/stats.js";
import {unlessAborted} from "../promises.js";
import type {SpeculationOptions} from "./setup.js";
import {enabled, heirs, type Lineage, type Scope} from "./speculation.js";

export class EmbeddingScope implements Scope {
  readonly #context: LlamaContext;
  readonly #lease: Lease;

  private constructor(context: LlamaContext, kernels: boolean) {
    [this.#context, this.#lease] = [context, ContextKernels.of(context).join(kernels)];
    enabled.add(context);
  }

  static async open(context: LlamaContext, {kernels = true, signal}: SpeculationOptions, {isInherited}: Lineage) {
    const scope = new EmbeddingScope(context, kernels);
    if (isInherited) heirs.set(context, () => scope.dispose());
    await unlessAborted(Promise.resolve(Door.of(context).proving), signal).catch(async (error: unknown) => {
      await scope.dispose();
      throw error;
    });
    return scope;
  }

  get status(): Status {
    const {kernels, kernelsReason} = ContextKernels.of(this.#context).arithmetic;
    // Whether an architecture rounds by the batch matters only to drafts.
    const arithmetic = {kernels, kernelsReason: kernels === "host" ? kernelsReason : undefined, exact: false};
    return {...idleStatus(arithmetic), doorReason: Door.of(this.#context).reason};
  }

  async dispose(): Promise<void> {
    this.#lease.release();
    enabled.delete(this.#context);
  }
}
