import {setImmediate} from "node:timers/promises";
import {type LlamaContextSequence, type SequenceEvaluateOptions, type Token, TokenPredictor} from "node-llama-cpp";
import type {EngineConfig, LoopDemand, NativeChain, NativePredictor, Question, Responder} from "../../index.js";
import {checkLimit, checkObject, checkTokens, invalid, MOST_STATE_TOKENS} from "../checks.js";
import type {DraftSequence} from "../draft/draft-sequence.js";
import type {DraftModel} from "../draft/model.js";
import {checkDraftFits, isHostSequence} from "../draft/source.js";
import {disposedError, hasCode, inUseError, messageOf} from "../errors.js";
import {deviceInfo, deviceOf} from "../host/device.js";
import {checkGrammarOption} from "../host/grammar.js";
import {onClearHistory} from "../host/history.js";
import {
  type Arithmetic,
  checkKernelsOption,
  ContextKernels,
  hostArithmetic,
  type KernelsOption,
  type Lease,
} from "../host/kernels.js";
import {vocabularySize} from "../host/vocabulary.js";
import {log} from "../logger.js";
import {type LoopLink, loopLinks} from "../loop/link.js";
import {roomForDraft} from "../loop/room.js";
import {native} from "../native.js";
import type {DraftedToken, PredictorStats} from "./stats.js";
import {PassTimer, whyDraftsWouldChangeAnswer} from "./stock-loop.js";

/** After this many empty drafts in a row, `stats` calls drafting off. */
const EMPTY_ROUNDS_WHEN_OFF = 8;
/** How much of a text beside the state is indexed. More would delay the first draft. */
export const MOST_SIDE_TOKENS = 2 ** 16;

/** The state that a predictor starts from. */
export interface ResetOptions {
  /** The sequence that will check the drafts. A predictor with a draft model needs it. */
  targetSequence?: LlamaContextSequence | undefined;
  /** The text so far, at most 8,388,608 tokens. */
  stateTokens: readonly Token[];
  /** The target's options, which the draft model inherits. Default: `{}`. */
  evaluateOptions?: Readonly<SequenceEvaluateOptions> | undefined;
}

/** What foretoken's three predictors share: they are configurations of one native engine. */
export abstract class EnginePredictor extends TokenPredictor {
  /** @internal Absent where the user has left it open. */
  readonly kernelsOption: boolean | undefined;
  readonly #engine: NativePredictor;
  readonly #model: DraftModel | undefined;
  readonly #timer = new PassTimer();
  #target: LlamaContextSequence | undefined;
  #link: LoopLink | undefined;
  #lease: Lease | undefined;
  #arithmetic = hostArithmetic("It has no target yet.");
  #owned: DraftSequence | undefined;
  /** Pending while the model is being brought to the target. It rejects only for the caller's mistakes. */
  #attaching: Promise<void> | undefined;
  #stopListening: (() => void) | undefined;
  /** The input of a request that has not been reset for yet, and may be for a new target. */
  #input: Uint32Array | undefined;
  #stateLength = 0;
  #lastToken: number | undefined;
  /** Changes with the state, so that a draft for an earlier one is recognized. */
  #version = 0;
  #stops = 0;
  #lastDraft: readonly DraftedToken[] = [];
  #whyUnsafe: string | undefined;
  #fault: string | undefined;
  #loggedFault: string | undefined;
  #isDisposed = false;

  /** @internal */
  protected constructor({kernels, ...config}: EngineConfig & KernelsOption, model?: DraftModel, sampler?: NativeChain) {
    super();
    this.kernelsOption = checkKernelsOption(kernels);
    this.#model = model;
    this.#engine = new native.NativePredictor(config, listenerFor(model && new WeakRef(model)), sampler);
  }

  /** What it has drafted and what was accepted, and why drafting is off if it is. */
  get stats(): PredictorStats {
    const {rounds, emptyRounds, total, byPosition, model, retrieval, predictedOutput, draftingMs, verifyingMs, fault} =
      this.#engine.report();
    const doesNotPay =
      emptyRounds >= EMPTY_ROUNDS_WHEN_OFF ? "No draft is likely enough to pay for its time." : undefined;
    const trouble = this.#fault ?? fault ?? this.#whyUnsafe ?? this.#link?.pauseReason ?? doesNotPay;
    return {
      rounds,
      ...total,
      byPosition,
      bySource: {model, retrieval, predictedOutput},
      draftingMs,
      verifyingMs,
      ...this.#arithmetic,
      loop: this.#loop,
      fallbackReason: this.#link?.fallbackReason,
      backend: this.#model?.backend?.name,
      device: this.#model?.backend?.device,
      offReason: this.#isDisposed ? "The predictor is disposed." : trouble,
    };
  }

  /** The latest draft, with each token's source and probability. */
  get lastDraft(): readonly DraftedToken[] {
    return this.#lastDraft;
  }

  /** Whether `dispose` was called. */
  get disposed(): boolean {
    return this.#isDisposed;
  }

  /** @internal The live sequence that generates with it, if any. */
  get owner(): LlamaContextSequence | undefined {
    const target = this.#target;
    return target?.tokenPredictor === this && !target.disposed && !target.context.disposed ? target : undefined;
  }

  get #loop(): PredictorStats["loop"] {
    if (this.#link && this.#link.fallbackReason === undefined) return "foretoken";
    return this.#target?.tokenPredictor ? "host" : undefined;
  }

  /** Replaces the state. Rejects if the arguments are wrong or the vocabularies differ, never for a fault in drafting. */
  reset(options: ResetOptions): Promise<void> {
    const done = this.#reset(options);
    // When it preloads, the host awaits this only after its own pass: too late to count as handling it.
    done.catch(() => {});
    return done;
  }

  /** Adds the target's real tokens to the state. */
  pushTokens(tokens: readonly Token[]): void {
    const copy = checkTokens("tokens", tokens);
    if (this.#isDisposed || copy.length === 0) return;
    this.#stateLength = checkLimit(
      "The number of tokens in the state",
      this.#stateLength + copy.length,
      MOST_STATE_TOKENS,
    );
    this.#lastToken = copy.at(-1);
    this.#version++;
    const pass = this.#timer.stop();
    if (pass) this.#engine.verified(pass.size, pass.ms);
    this.#model?.push(copy);
    this.#engine.push(copy);
  }

  /** The next tokens, as many as are expected to pay. None if the state changes before they are ready. Never rejects. */
  async predictTokens(): Promise<Token[]> {
    const [version, stops] = [this.#version, this.#stops];
    if (this.#attaching) await this.#attaching.catch(() => {});
    if (version !== this.#version || stops !== this.#stops || this.#isDisposed) return [];
    try {
      if (this.#whyUnsafe === undefined) this.#model?.refresh(this.#engine, this.#lastToken);
    } catch (error) {
      this.#report(`An option of the draft model threw: ${messageOf(error)}`);
      return [];
    }
    const draft = await this.#engine.predict(this.#demand());
    if (version !== this.#version) return [];
    this.#lastDraft = draft as DraftedToken[];
    if (this.#loop === "host") this.#timer.start(draft.length);
    return draft.map(({token}) => token as Token);
  }

  /**
   * Ends work in the background. A waiting `predictTokens` gets what is ready.
   * @param untilPredictionsExhausted Also drafts no more until the tokens it has are used up or refuted. Default: false.
   */
  override stop(untilPredictionsExhausted = false): void {
    this.#stops++;
    this.#engine.stop(Boolean(untilPredictionsExhausted));
  }

  /** Replaces the input, such as the user's message. Its last 65,536 tokens are looked up even where the state lacks them. */
  override updateInputTokens(tokens: readonly Token[]): void {
    this.#input = checkTokens("tokens", tokens).slice(-MOST_SIDE_TOKENS);
    this.#engine.setInput(this.#input);
  }

  /** Ends all work. Later calls do nothing and draft nothing. A draft sequence that you gave it stays usable. */
  override dispose(): void {
    this.#isDisposed = true;
    this.#version++;
    this.#engine.dispose();
    this.#stopListening?.();
    this.#lease?.release();
    this.#model?.detach();
    this.#owned?.dispose().catch((error: unknown) => log("warn", messageOf(error)));
  }

  /** The same as `dispose`. */
  override [Symbol.dispose](): void {
    this.dispose();
  }

  /** @internal Makes `dispose` cover a sequence that the user never sees. */
  owning(draftSequence: DraftSequence): this {
    this.#owned = draftSequence;
    return this;
  }

  /** @internal Starts over if the target is a new one. */
  meet(target: LlamaContextSequence): void {
    if (target === this.#target) return;
    const {model} = target;
    checkDraftFits(this.#model?.sequence, model);
    this.#arithmetic = this.#chooseKernels(target);
    const endTokens = [model.tokens.eos, model.tokens.eot].filter((token) => token !== null);
    const {modelSize, totalParameters, isRecurrent, isHybrid} = model.fileInsights;
    this.#engine.setTarget({
      vocabularySize: vocabularySize(model),
      endTokens,
      device: deviceInfo(deviceOf(model).usesCpu, this.#arithmetic.kernels, modelSize, totalParameters),
      isRecurrent: Boolean(isRecurrent || isHybrid),
    });
    if (this.#link?.observer === this.#engine) this.#link.observer = undefined;
    this.#target = target;
    this.#link = loopLinks.get(target);
    if (this.#input) this.#engine.setInput(this.#input);
    this.#stopListening?.();
    // Called by hand, its state is the caller's to keep.
    this.#stopListening =
      target.tokenPredictor && onClearHistory(target, (moment) => this.#forget(moment === "called"));

    const attaching: Promise<void> | undefined = this.#model?.attach(this.#engine, target).then(
      () => void (this.#attaching === attaching && (this.#attaching = undefined)),
      (error: unknown) => {
        if (hasCode(error, "ERR_VOCABULARY_MISMATCH")) throw error;
        this.#report(messageOf(error));
      },
    );
    attaching?.catch(() => {});
    this.#attaching = attaching;
  }

  /** @internal */
  protected get engine(): NativePredictor {
    return this.#engine;
  }

  /** @internal */
  protected get target(): LlamaContextSequence | undefined {
    return this.#target;
  }

  async #reset(options: ResetOptions): Promise<void> {
    const {targetSequence: target, stateTokens, evaluateOptions = {}} = checkObject("The argument of reset", options);
    const tokens = checkTokens("stateTokens", stateTokens);
    checkGrammarOption(checkObject("evaluateOptions", evaluateOptions).grammarEvaluationState);
    if ((target !== undefined || this.#model) && !isHostSequence(target))
      throw invalid("targetSequence", "a LlamaContextSequence", target);
    if (target && target === this.#model?.sequence)
      throw invalid("targetSequence", "another sequence than the draft sequence", "the same");
    if (target?.tokenPredictor === this && target !== this.#target) {
      if (this.#isDisposed) throw disposedError("tokenPredictor");
      if (this.owner) throw inUseError();
    }
    if (this.#isDisposed) return;

    const [version, stops] = [++this.#version, this.#stops];
    if (target) this.meet(target);
    this.#input = undefined;
    if (this.#link) this.#link.observer = this.#engine;
    if (!this.#attaching) this.#fault = undefined;
    this.#whyUnsafe =
      target && this.#loop === "host" ? whyDraftsWouldChangeAnswer(target.model, evaluateOptions) : undefined;
    this.#stateLength = tokens.length;
    this.#lastToken = tokens.at(-1);
    this.#timer.reset();
    // Where rounding depends on the drafts, a request that should repeat its answer must repeat its drafts.
    const {temperature = 0, seed} = evaluateOptions;
    const isRepeatable =
      this.#loop !== undefined && !this.#arithmetic.exact && (temperature <= 0 || seed !== undefined);
    if (target) this.#model?.reset(target, evaluateOptions, isRepeatable);
    this.#engine.reset(tokens, this.#model?.priority ?? 0);
    if (!target) return;

    const cached = target.nextTokenIndex;
    if (this.#model) await this.#attaching;
    if (isRepeatable && version === this.#version) this.#engine.makeRepeatable(cached);
    if (!this.#model) return;
    await setImmediate();
    if (stops !== this.#stops && this.#loop !== undefined) {
      // The host is preloading. Erasing nothing waits for its pass, which ours would only slow down.
      await setImmediate();
      await target.eraseContextTokenRanges([]).catch(() => {});
    }
    const isOff = this.#whyUnsafe !== undefined || this.#link?.pauseReason !== undefined;
    if (version === this.#version && !isOff) await this.#engine.prefill(Math.max(0, tokens.length - cached));
  }

  /** @param withSideTexts Also the input and the predicted output. Those set after `clearHistory` was called must stay. */
  #forget(withSideTexts: boolean): void {
    this.#version++;
    [this.#lastDraft, this.#stateLength, this.#lastToken] = [[], 0, undefined];
    this.#engine.forgetHistory();
    if (!withSideTexts) return;
    this.updateInputTokens([]);
    this.#engine.setPredictedOutput(new Uint32Array());
  }

  /** A speculative sequence has chosen for itself, and a target that does not generate with a predictor is left alone. */
  #chooseKernels(target: LlamaContextSequence): Arithmetic {
    const [kernels, wish, chosen] = [ContextKernels.of(target.context), this.kernelsOption, loopLinks.has(target)];
    if (chosen && wish !== undefined) kernels.check(wish);
    const lease = target.tokenPredictor && !chosen ? kernels.join(wish ?? true) : undefined;
    if (lease) target.onDispose.createOnceListener(lease.release);
    this.#lease?.release();
    this.#lease = lease;
    return kernels.arithmetic;
  }

  #demand(): LoopDemand | undefined {
    const [target, loop] = [this.#target, this.#loop];
    if (!target || !loop) return undefined;
    const room = roomForDraft(target.context, this.#stateLength);
    if (loop === "foretoken") return {room, usable: room};
    return this.#whyUnsafe === undefined ? {room, usable: 1} : {room: 0, usable: 0};
  }

  #report(fault: string): void {
    this.#fault = fault;
    if (this.#loggedFault !== fault) log("warn", (this.#loggedFault = fault));
  }
}

/** The binding holds its listener for ever, so that must not hold the predictor. */
function listenerFor(model: WeakRef<DraftModel> | undefined): (question: Question, responder: Responder) => void {
  return (question, responder) => {
    const answer = model?.deref()?.answer(question) ?? Promise.reject(new Error("the predictor is gone"));
    answer
      .then(({numbers = [], rows = []}) => responder.answer(numbers, rows))
      .catch((error: unknown) => responder.fail(messageOf(error)));
  };
}
