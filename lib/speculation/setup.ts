// What `createSpeculativeSequence` and `enableSpeculation` share: loading what a context's sequences need, and
// making a sequence speculative with it.

import {existsSync} from "node:fs";
import type {LlamaContext, LlamaContextSequence, TokenPredictor} from "node-llama-cpp";
import {checkFlag, checkLoadOptions, invalid} from "../checks.js";
import type {LoadControls} from "../draft/backend.js";
import {take, type Taken} from "../draft/cache.js";
import {DraftSequence, sharedDraft} from "../draft/draft-sequence.js";
import {backendOf, type DraftModelSource, isHostSequence} from "../draft/source.js";
import {codedError, disposedError, hasCode, inUseError, messageOf} from "../errors.js";
import type {HeadFile} from "../head/file.js";
import {builtInHead, Head, headFor, sharedHead} from "../head/head.js";
import {NoHeadError} from "../head/trial.js";
import {atEndOf} from "../host/disposal.js";
import {ClosedDoorError, Door} from "../host/door.js";
import {engineOf} from "../host/engine.js";
import {nativeContextOf} from "../host/internals/context.js";
import {conflictError, ContextKernels, type KernelsOption, type Lease} from "../host/kernels.js";
import {notesOn, statusOf} from "../host/notes.js";
import {log, warnOnce, warnVisibly} from "../logger.js";
import {PredictorGuard} from "../loop/guard.js";
import {installLoop} from "../loop/install.js";
import {checkPromptCacheOption, PromptCache, type PromptCacheOption} from "../loop/prompt-cache.js";
import {checkMemoryOption, type MemoryOption} from "../memory.js";
import {absolutePath, isModelUri, locateDraft} from "../model-uri.js";
import {AdaptiveTokenPredictor} from "../predictors/adaptive.js";
import {EnginePredictor} from "../predictors/engine.js";
import type {Status} from "../predictors/stats.js";
import {unlessAborted} from "../promises.js";
import {leaveDraftAlone} from "./speculation.js";

export const SETUP_OPTIONS = [
  "draftModelPath",
  "draftHead",
  "memory",
  "promptCache",
  "kernels",
  "signal",
  "onLoadProgress",
] as const;

/** What speculative sequences draft from, and how that is loaded. */
export interface SpeculationOptions extends LoadControls, KernelsOption, MemoryOption, PromptCacheOption {
  /**
   * A small model, or a head that was made for the target: the path or file URL of a GGUF file, or an `hf:` or `https:`
   * URI that node-llama-cpp downloads. It runs on the target's kind of device, and is loaded once for the context. The
   * target's own file stands for the MTP head in it. Default: none.
   */
  draftModelPath?: string | URL | undefined;
  /**
   * `false` leaves the MTP head inside the target's file unused. That drafts if the model was loaded by an enabled
   * `Llama`, and there is no `draftModelPath`. Default: `true`.
   */
  draftHead?: boolean | undefined;
}

/** The latest speculative sequence of each predictor. */
const owners = new WeakMap<TokenPredictor, LlamaContextSequence>();

export class Setup {
  /** What a new sequence's `stats` would say. */
  status!: Status;
  readonly #context: LlamaContext;
  readonly #memory: SpeculationOptions["memory"];
  readonly #wantsKernels: boolean | "either";
  readonly #lease: Lease;
  #promptCache: Taken<PromptCache> | undefined;
  #draft: Taken<DraftSequence | Head> | undefined;

  private constructor(
    context: LlamaContext,
    options: SpeculationOptions,
    given: TokenPredictor | undefined,
    isInherited: boolean,
  ) {
    checkSetupOptions(options);
    if (context.disposed) throw disposedError("context");
    if (given !== undefined && (options.draftModelPath !== undefined || options.memory !== undefined))
      throw codedError(
        "ERR_INVALID_ARGUMENT",
        "Give a tokenPredictor or draftModelPath and memory, not both: a predictor brings its own.",
      );
    const [wish, ofPredictor] = [options.kernels, given instanceof EnginePredictor ? given.kernelsOption : undefined];
    if (wish !== undefined && ofPredictor === !wish) throw conflictError(wish, "the tokenPredictor");
    [this.#context, this.#memory] = [context, options.memory];
    this.#wantsKernels = wish ?? ofPredictor ?? (isInherited ? "either" : true);
    this.#lease = ContextKernels.of(context).join(this.#wantsKernels);
  }

  /** Rejects now for all that would keep the first answer from drafting. @param given The user's own predictor. */
  static load(context: LlamaContext, options: SpeculationOptions, given?: TokenPredictor): Promise<Setup> {
    return new Setup(context, options, given, false).#load(options, given);
  }

  /** For a context of an enabled model, whose creation a draft model must not fail. It leaves the kernels open to choose. */
  static async inherit(context: LlamaContext, options: SpeculationOptions): Promise<Setup> {
    const usable = {...options, memory: options.memory?.disposed ? undefined : options.memory};
    const load = (own: SpeculationOptions) => new Setup(context, own, undefined, true).#load(own, undefined);
    return load(usable).catch(async (error: unknown) => {
      if (options.signal?.aborted || context.disposed) throw error;
      const setup = await load({...usable, draftModelPath: undefined});
      warnVisibly((setup.status.offReason = `A context goes without its draft model. ${messageOf(error)}`));
      return setup;
    });
  }

  /** Ends its own hold on the kernels. The draft model stays for the context's later sequences. */
  leave(): void {
    this.#lease.release();
  }

  async release(): Promise<void> {
    this.leave();
    await Promise.all([this.#draft?.release(), this.#promptCache?.release()]);
  }

  /**
   * Makes a sequence speculative. Returns it with a function that gives it the host's behaviour back.
   * @param open Gives the sequence, whose predictor must be the guard.
   */
  apply(given: TokenPredictor | undefined, open: (guard: PredictorGuard) => LlamaContextSequence) {
    const wish = given instanceof EnginePredictor ? given.kernelsOption : undefined;
    if (wish !== undefined) ContextKernels.of(this.#context).check(wish);
    const theirs = (given as {draftSequence?: unknown} | undefined)?.draftSequence;
    if (isHostSequence(theirs) && theirs.context !== this.#context) leaveDraftAlone(theirs);
    const draftSequence = this.#draft?.value;
    const live = <T extends {disposed: boolean}>(part: T | undefined) => (part?.disposed ? undefined : part);
    const predictor =
      given ??
      new AdaptiveTokenPredictor({
        draftSequence: live(draftSequence) as DraftSequence | undefined,
        memory: live(this.#memory),
      });
    const promptCache = live(this.#promptCache?.value);
    if (promptCache && !given && predictor instanceof EnginePredictor) predictor.sharePrompts();
    const guard = new PredictorGuard(predictor);
    const sequence = open(guard);
    const lease = ContextKernels.of(this.#context).join(wish ?? this.#wantsKernels);
    const leave = atEndOf(sequence, lease.release);
    guard.hideOn(sequence);
    const uninstall = installLoop(sequence, predictor, guard, promptCache);
    owners.set(predictor, sequence);
    if (predictor instanceof EnginePredictor) predictor.meet(sequence);
    const uncover = predictor instanceof EnginePredictor ? undefined : guard.coverInputTokens(sequence);
    return {sequence, predictor, undo: () => uninstall().finally(() => (leave(), uncover?.()))};
  }

  async #load(options: SpeculationOptions, given: TokenPredictor | undefined): Promise<this> {
    try {
      const [{signal}, {proving}] = [options, Door.of(this.#context)];
      if (given === undefined) this.#draft = await this.#takeDraft(options);
      if (proving) await unlessAborted(proving, signal);
      this.#promptCache = await this.#takePromptCache(options);
      const own = given instanceof EnginePredictor ? (given as {draftSequence?: unknown}).draftSequence : undefined;
      await this.#meetModel(own instanceof DraftSequence || isHostSequence(own) ? own : this.#draft?.value);
      signal?.throwIfAborted();
      return this;
    } catch (error) {
      await this.release();
      throw error;
    }
  }

  async #takePromptCache({promptCache, signal}: SpeculationOptions): Promise<Taken<PromptCache> | undefined> {
    const [context, maxBytes] = [this.#context, checkPromptCacheOption(promptCache)];
    if (maxBytes === undefined || context.disposed) return undefined;
    if (Door.of(context).reason !== undefined)
      return void warnOnce(`The prompt cache is off. ${Door.of(context).reason}`);
    return take(context, "prompt cache", async () => new PromptCache(context, maxBytes), signal);
  }

  async #takeDraft(options: SpeculationOptions): Promise<Taken<DraftSequence | Head> | undefined> {
    const [context, {draftModelPath, draftHead, signal, onLoadProgress}] = [this.#context, options];
    const {path, head} = await identify(context, draftModelPath, signal);
    if (!head) return path === undefined ? undefined : sharedDraft(context, path, {signal, onLoadProgress});
    if (path === undefined && draftHead === false) return undefined;
    return sharedHead(context, head, {signal, onLoadProgress}).catch((error: unknown) => {
      if (signal?.aborted || context.disposed || (path !== undefined && !(error instanceof NoHeadError))) throw error;
      const reason = (notesOn(nativeContextOf(context)).headReason = messageOf(error));
      return void (path === undefined ? log("warn", reason) : warnOnce(reason));
    });
  }

  async #meetModel(draftSequence: DraftModelSource | undefined): Promise<void> {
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
      ...statusOf(this.#context, draftSequence instanceof Head ? draftSequence.name : undefined),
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

/** By the option's value. A later sequence of the context should not have to read the file's header again. */
const identities = new WeakMap<LlamaContext, Map<string, {path: string; head: HeadFile | undefined}>>();

/** Says where `draftModelPath` leads, and which head drafts, if one does. */
async function identify(context: LlamaContext, location: unknown, signal: AbortSignal | undefined) {
  if (location === undefined) return {path: undefined, head: builtInHead(context.model)};
  const name = isModelUri(location) ? location : absolutePath("draftModelPath", location);
  const known = identities.get(context)?.get(name);
  if (known) return known;
  const path = await locateDraft(name, signal);
  const identity = {path, head: await headFor(context.model, path)};
  if (existsSync(path)) identities.set(context, (identities.get(context) ?? new Map()).set(name, identity));
  return identity;
}

export function checkSetupOptions(options: SpeculationOptions): void {
  checkLoadOptions(options);
  checkFlag("kernels", options.kernels);
  checkFlag("draftHead", options.draftHead);
  checkMemoryOption(options.memory);
  checkPromptCacheOption(options.promptCache);
  options.signal?.throwIfAborted();
}

export function checkPredictor(predictor: TokenPredictor): void {
  for (const method of ["reset", "pushTokens", "predictTokens", "stop", "dispose"] as const)
    if (typeof predictor?.[method] !== "function")
      throw invalid("tokenPredictor", `a TokenPredictor, with ${method}()`, predictor);
  if ("disposed" in predictor && predictor.disposed === true) throw disposedError("tokenPredictor");
  const owner = predictor instanceof EnginePredictor ? predictor.owner : owners.get(predictor);
  if (owner && !owner.disposed && !owner.context.disposed) throw inUseError();
}
