import {type LlamaContextSequence, type SequenceEvaluateOptions, type Token, TokenPredictor} from "node-llama-cpp";
import type {EngineConfig} from "../../index.js";
import {checkFlag, checkObject, checkTokens, invalid} from "../checks.js";
import type {DraftSequence} from "../draft/draft-sequence.js";
import {isHostSequence} from "../draft/source.js";
import {disposedError, inUseError, messageOf} from "../errors.js";
import {atEndOf} from "../host/disposal.js";
import {Door} from "../host/door.js";
import {checkGrammarOption} from "../host/grammar.js";
import {onClearHistory} from "../host/history.js";
import {ContextKernels, type KernelsOption} from "../host/kernels.js";
import {type GetSequence, sequenceHooksOf} from "../host/new-sequences.js";
import {log} from "../logger.js";
import {adopt} from "../loop/install.js";
import {loopLinks} from "../loop/link.js";
import {EngineClient, type Parts} from "./engine-client.js";
import type {DraftedToken, PredictorStats, Status} from "./stats.js";
import {Tally, totalsOf} from "./tally.js";

/** How much of a text beside the state is indexed. More would delay the first draft. */
export const MOST_SIDE_TOKENS = 2 ** 16;

/** The options that all of foretoken's predictors have. */
export interface PredictorOptions extends KernelsOption {
  /**
   * Given to the host's `getSequence`, the predictor puts foretoken's loop under that sequence from its second
   * generation on. `false` keeps the host's loop, which accepts one token a round. Default: `true`.
   */
  adoptSequence?: boolean | undefined;
}

/** The state that a predictor starts from. */
export interface ResetOptions {
  /** The sequence that will check the drafts. A predictor with a draft model needs it. */
  targetSequence?: LlamaContextSequence | undefined;
  /** The text so far, at most 8,388,608 tokens. */
  stateTokens: readonly Token[];
  /** The target's options, which the draft model inherits. Default: `{}`. */
  evaluateOptions?: Readonly<SequenceEvaluateOptions> | undefined;
}

/** What foretoken's three predictors share. It checks the calls, and hands them to its `EngineClient` for the present target. */
export abstract class EnginePredictor extends TokenPredictor {
  /** @internal Absent where the user has left it open. */
  readonly kernelsOption: boolean | undefined;
  /** @internal */
  readonly tally = new Tally();
  readonly #parts: Parts;
  readonly #adopts: boolean;
  /** Ends its hold on the target. */
  #leave: (() => void) | undefined;
  #owned: DraftSequence | undefined;
  #client: EngineClient | undefined;
  /** The input of a request that has not been reset for yet, and may be for a new target. */
  #input: Uint32Array | undefined;
  #latestReset: ResetOptions | undefined;
  #isDisposed = false;

  /** @internal */
  protected constructor(
    config: EngineConfig,
    options: PredictorOptions,
    parts: Pick<Parts, "model" | "sampler" | "memory"> = {},
  ) {
    super();
    this.kernelsOption = checkFlag("kernels", options.kernels);
    this.#adopts = checkFlag("adoptSequence", options.adoptSequence) ?? true;
    const isUnchanged = () => this.predictTokens === EnginePredictor.prototype.predictTokens;
    this.#parts = {...parts, config, tally: this.tally, predictor: this, isUnchanged};
  }

  /** What it has drafted and what was accepted, and why drafting is off if it is. */
  get stats(): PredictorStats {
    return {...totalsOf(this.tally.totals[0]), ...this.status};
  }

  /** The latest draft, with each token's source and probability. */
  get lastDraft(): readonly DraftedToken[] {
    return this.tally.lastDraft;
  }

  /** Whether `dispose` was called. */
  get disposed(): boolean {
    return this.#isDisposed;
  }

  /** @internal */
  get status(): Status {
    return {...this.client.status, ...(this.#isDisposed && {offReason: "The predictor is disposed."})};
  }

  /** @internal The live sequence that generates with it, if any. */
  get owner(): LlamaContextSequence | undefined {
    const target = this.#client?.target;
    return target?.tokenPredictor === this && !target.disposed && !target.context.disposed ? target : undefined;
  }

  /** @internal */
  get client(): EngineClient {
    return this.#client ?? this.#use(new EngineClient(this.#parts));
  }

  /** Replaces the state. Rejects if the arguments are wrong or the vocabularies cannot be mapped, never for a fault in drafting. */
  reset(options: ResetOptions): Promise<void> {
    const done = this.#reset(options);
    // When it preloads, the host awaits this only after its own pass: too late to count as handling it.
    done.catch(() => {});
    return done;
  }

  /** Adds the target's real tokens to the state. */
  pushTokens(tokens: readonly Token[]): void {
    const copy = checkTokens("tokens", tokens);
    if (!this.#isDisposed && copy.length > 0) this.client.push(copy);
  }

  /** The next tokens, as many as are expected to pay. None if the state changes before they are ready. Never rejects. */
  async predictTokens(): Promise<Token[]> {
    return this.#isDisposed ? [] : this.client.predict();
  }

  /**
   * Ends work in the background. A waiting `predictTokens` gets what is ready.
   * @param untilPredictionsExhausted Also drafts no more until the tokens it has are used up or refuted. Default: false.
   */
  override stop(untilPredictionsExhausted = false): void {
    this.#client?.stop(Boolean(untilPredictionsExhausted));
  }

  /** Replaces the input, such as the user's message. Its last 65,536 tokens are looked up even where the state lacks them. */
  override updateInputTokens(tokens: readonly Token[]): void {
    this.#input = checkTokens("tokens", tokens).slice(-MOST_SIDE_TOKENS);
    this.tally.hearInput(this.#input);
    this.#client?.sequence.setInput(this.#input);
  }

  /** Ends all work. Later calls do nothing and draft nothing. A draft sequence that you gave it stays usable. */
  override dispose(): void {
    this.#isDisposed = true;
    this.#client?.close();
    this.#leave?.();
    this.#owned?.dispose().catch((error: unknown) => log("warn", messageOf(error)));
  }

  /** The same as `dispose`. */
  override [Symbol.dispose](): void {
    this.dispose();
  }

  /** @internal Has its draft model start from what that has read for others. Only before it has a target. */
  sharePrompts(): void {
    this.#parts.config.sharesPrompts = true;
  }

  /** @internal Makes `dispose` cover a sequence that the user never sees. */
  owning(draftSequence: DraftSequence): this {
    this.#owned = draftSequence;
    return this;
  }

  /** @internal Starts over if the target is a new one. */
  meet(target: LlamaContextSequence): void {
    if (target === this.#client?.target) return;
    // A speculative sequence has chosen its kernels, and a target that does not generate with a predictor is left alone.
    const [kernels, wish] = [ContextKernels.of(target.context), this.kernelsOption];
    const hasChosen = loopLinks.get(target)?.isAdopted === false;
    if (hasChosen && wish !== undefined) kernels.check(wish);
    const release =
      target.tokenPredictor && !hasChosen ? atEndOf(target, kernels.join(wish ?? true).release) : undefined;
    const {arithmetic} = kernels;
    this.#client?.close();
    this.#leave?.();
    void this.#use(new EngineClient(this.#parts, target, arithmetic)).attach();
    // Called by hand, its state is the caller's to keep.
    const stopListening =
      target.tokenPredictor && onClearHistory(target, (moment) => this.#forget(moment === "called"));
    this.#leave = () => (release?.(), stopListening?.());
  }

  #use(client: EngineClient): EngineClient {
    if (this.#input) client.sequence.setInput(this.#input);
    return (this.#client = client);
  }

  async #reset(options: ResetOptions): Promise<void> {
    const {targetSequence: target, stateTokens, evaluateOptions = {}} = checkObject("The argument of reset", options);
    const [tokens, {model}] = [checkTokens("stateTokens", stateTokens), this.#parts];
    checkGrammarOption(checkObject("evaluateOptions", evaluateOptions).grammarEvaluationState);
    if ((target !== undefined || model) && !isHostSequence(target))
      throw invalid("targetSequence", "a LlamaContextSequence", target);
    if (target && target === model?.sequence)
      throw invalid("targetSequence", "another sequence than the draft sequence", "the same");
    if (target?.tokenPredictor === this && target !== this.#client?.target) {
      if (this.#isDisposed) throw disposedError("tokenPredictor");
      if (this.owner) throw inUseError();
    }
    // Only the first reset on a host that is new to us waits here. A preload's batch waits too, and needs our wish.
    const proving = target?.tokenPredictor && Door.of(target.context).proving;
    if (target && proving) {
      const lease = ContextKernels.of(target.context).join(this.kernelsOption ?? true);
      this.#latestReset = options;
      await proving;
      lease.release();
      if (this.#latestReset !== options) return;
    }
    if (this.#isDisposed) return;

    if (target) this.meet(target);
    const {client} = this;
    [this.#input, this.#latestReset] = [undefined, undefined];
    await client.reset(tokens, evaluateOptions, () => client.target && this.#adopt(client.target));
  }

  /** From then on, the context's new sequences are adopted before their first generation. */
  #adopt(target: LlamaContextSequence): void {
    if (!this.#adopts || !this.#parts.isUnchanged() || this.#isDisposed || target.disposed) return;
    adopt(target, this);
    const hooks = sequenceHooksOf(target.context);
    hooks.adopting ??= EnginePredictor.#adoptingAfter(hooks.plain);
  }

  static #adoptingAfter(plain: GetSequence): GetSequence {
    return (options) => {
      const [sequence, {tokenPredictor: predictor}] = [plain(options), options];
      if (predictor instanceof EnginePredictor && !predictor.#client?.target) predictor.#adopt(sequence);
      return sequence;
    };
  }

  /** @param withSideTexts Also the input and the predicted output. Those set after `clearHistory` was called must stay. */
  #forget(withSideTexts: boolean): void {
    this.client.forgetHistory();
    if (!withSideTexts) return;
    this.updateInputTokens([]);
    this.client.sequence.setPredictedOutput(new Uint32Array());
  }
}
