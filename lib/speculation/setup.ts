// What `createSpeculativeSequence` and `enableSpeculation` share: loading what a context's sequences need, and
// making a sequence speculative with it.

import type {LlamaContext, LlamaContextSequence, TokenPredictor} from "node-llama-cpp";
import {checkFlag, checkLoadOptions, invalid} from "../checks.js";
import type {LoadControls} from "../draft/backend.js";
import type {Taken} from "../draft/cache.js";
import {DraftSequence, sharedDraft} from "../draft/draft-sequence.js";
import {type AnyDraftSequence, backendOf, isHostSequence} from "../draft/source.js";
import {codedError, disposedError, hasCode, inUseError, messageOf} from "../errors.js";
import {atEndOf} from "../host/disposal.js";
import {ClosedDoorError, Door} from "../host/door.js";
import {engineOf} from "../host/engine.js";
import {conflictError, ContextKernels, type KernelsOption, type Lease} from "../host/kernels.js";
import {PredictorGuard} from "../loop/guard.js";
import {installLoop} from "../loop/install.js";
import {checkMemoryOption, type MemoryOption} from "../memory.js";
import {AdaptiveTokenPredictor} from "../predictors/adaptive.js";
import {EnginePredictor} from "../predictors/engine.js";
import type {Status} from "../predictors/stats.js";
import {unlessAborted} from "../promises.js";

export const SETUP_OPTIONS = ["draftModelPath", "memory", "kernels", "signal", "onLoadProgress"] as const;

/** What speculative sequences draft from, and how that is loaded. */
export interface SpeculationOptions extends LoadControls, KernelsOption, MemoryOption {
  /**
   * A small model: the path or file URL of a GGUF file, or an `hf:` or `https:` URI that node-llama-cpp downloads. It
   * runs on the target's kind of device, and is loaded once for the context. Default: none, so drafts come from text.
   */
  draftModelPath?: string | URL | undefined;
}

/** The latest speculative sequence of each predictor. */
const owners = new WeakMap<TokenPredictor, LlamaContextSequence>();

export class Setup {
  /** What a new sequence's `stats` would say. */
  status!: Status;
  readonly #context: LlamaContext;
  readonly #memory: SpeculationOptions["memory"];
  readonly #wantsKernels: boolean;
  readonly #lease: Lease;
  #draft: Taken<DraftSequence> | undefined;

  private constructor(context: LlamaContext, options: SpeculationOptions, given: TokenPredictor | undefined) {
    checkLoadOptions(options);
    if (context.disposed) throw disposedError("context");
    if (given !== undefined && (options.draftModelPath !== undefined || options.memory !== undefined))
      throw codedError(
        "ERR_INVALID_ARGUMENT",
        "Give a tokenPredictor or draftModelPath and memory, not both: a predictor brings its own.",
      );
    const [wish, ofPredictor] = [
      checkFlag("kernels", options.kernels),
      given instanceof EnginePredictor ? given.kernelsOption : undefined,
    ];
    if (wish !== undefined && ofPredictor === !wish) throw conflictError(wish, "the tokenPredictor");
    options.signal?.throwIfAborted();
    [this.#context, this.#memory] = [context, checkMemoryOption(options.memory)];
    this.#wantsKernels = wish ?? ofPredictor ?? true;
    this.#lease = ContextKernels.of(context).join(this.#wantsKernels);
  }

  /** Rejects now for all that would keep the first answer from drafting. @param given The user's own predictor. */
  static async load(context: LlamaContext, options: SpeculationOptions, given?: TokenPredictor): Promise<Setup> {
    const setup = new Setup(context, options, given);
    try {
      const {draftModelPath, signal, onLoadProgress} = options;
      const {proving} = Door.of(context);
      if (draftModelPath !== undefined)
        setup.#draft = await sharedDraft(context, draftModelPath, {signal, onLoadProgress});
      if (proving) await unlessAborted(proving, signal);
      const draftSequence = setup.#draft?.value ?? (given as {draftSequence?: unknown} | undefined)?.draftSequence;
      const isOurs = given === undefined || given instanceof EnginePredictor;
      await setup.#meetModel(
        isOurs && (draftSequence instanceof DraftSequence || isHostSequence(draftSequence)) ? draftSequence : undefined,
      );
      signal?.throwIfAborted();
      return setup;
    } catch (error) {
      await setup.release();
      throw error;
    }
  }

  /** Ends its own hold on the kernels. The draft model stays for the context's later sequences. */
  leave(): void {
    this.#lease.release();
  }

  async release(): Promise<void> {
    this.leave();
    await this.#draft?.release();
  }

  /**
   * Makes a sequence speculative. Returns it with a function that gives it the host's behaviour back.
   * @param open Gives the sequence, whose predictor must be the guard.
   */
  apply(given: TokenPredictor | undefined, open: (guard: PredictorGuard) => LlamaContextSequence) {
    if (given instanceof EnginePredictor && given.kernelsOption !== undefined)
      ContextKernels.of(this.#context).check(given.kernelsOption);
    const draftSequence = this.#draft?.value;
    const live = <T extends {disposed: boolean}>(part: T | undefined) => (part?.disposed ? undefined : part);
    const predictor =
      given ?? new AdaptiveTokenPredictor({draftSequence: live(draftSequence), memory: live(this.#memory)});
    const guard = new PredictorGuard(predictor);
    const sequence = open(guard);
    const lease = ContextKernels.of(this.#context).join(this.#wantsKernels);
    const leave = atEndOf(sequence, lease.release);
    guard.hideOn(sequence);
    const uninstall = installLoop(sequence, predictor, guard);
    owners.set(predictor, sequence);
    if (predictor instanceof EnginePredictor) predictor.meet(sequence);
    const uncover = predictor instanceof EnginePredictor ? undefined : guard.coverInputTokens(sequence);
    return {sequence, predictor, undo: () => uninstall().finally(() => (leave(), uncover?.()))};
  }

  async #meetModel(draftSequence: AnyDraftSequence | undefined): Promise<void> {
    const [{model}, {arithmetic}] = [this.#context, ContextKernels.of(this.#context)];
    const engine = engineOf(this.#context, arithmetic.kernels);
    let offReason: string | undefined;
    // Any other fault of a predictor's own model only costs speed.
    const backend = await (draftSequence && backendOf(draftSequence, this.#context))?.catch((error: unknown) => {
      if ((this.#draft && !(error instanceof ClosedDoorError)) || hasCode(error, "ERR_OUT_OF_VRAM")) throw error;
      return void (offReason = messageOf(error));
    });
    const attached = await backend?.modelIn(engine, model.llama);
    this.status = {
      ...arithmetic,
      doorReason: Door.of(this.#context).reason,
      loop: undefined,
      fallbackReason: undefined,
      offReason,
      backend: backend?.name,
      device: backend?.device,
      vocabulary: attached?.fit,
    };
  }
}

export function checkPredictor(predictor: TokenPredictor): void {
  for (const method of ["reset", "pushTokens", "predictTokens", "stop", "dispose"] as const)
    if (typeof predictor?.[method] !== "function")
      throw invalid("tokenPredictor", `a TokenPredictor, with ${method}()`, predictor);
  if ("disposed" in predictor && predictor.disposed === true) throw disposedError("tokenPredictor");
  const owner = predictor instanceof EnginePredictor ? predictor.owner : owners.get(predictor);
  if (owner && !owner.disposed && !owner.context.disposed) throw inUseError();
}
