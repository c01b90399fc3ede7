import {setImmediate} from "node:timers/promises";
import {type LlamaContextSequence, type SequenceEvaluateOptions, type Token, TokenPredictor} from "node-llama-cpp";
import type {EngineConfig, NativeChain, NativeEngine, PassDemand, Question} from "../../index.js";
import {checkFlag, checkLimit, checkObject, checkTokens, invalid, MOST_STATE_TOKENS} from "../checks.js";
import {listenerFor} from "../draft/attach.js";
import type {DraftSequence} from "../draft/draft-sequence.js";
import type {DraftModel} from "../draft/model.js";
import {isHostSequence} from "../draft/source.js";
import {disposedError, hasCode, inUseError, messageOf} from "../errors.js";
import {atEndOf} from "../host/disposal.js";
import {Door} from "../host/door.js";
import {engineOf} from "../host/engine.js";
import {checkGrammarOption} from "../host/grammar.js";
import {onClearHistory} from "../host/history.js";
import {guardStockLoop} from "../host/internals/sequence.js";
import type {SlidingWindow} from "../host/internals/window.js";
import {type Arithmetic, ContextKernels, hostArithmetic, type KernelsOption, type Lease} from "../host/kernels.js";
import {type GetSequence, sequenceHooksOf} from "../host/new-sequences.js";
import {log} from "../logger.js";
import {adopt} from "../loop/install.js";
import {type Drafter, type LoopLink, loopLinks, type Round} from "../loop/link.js";
import {roomForDraft} from "../loop/room.js";
import type {DraftMemory} from "../memory.js";
import {native} from "../native.js";
import {Answer} from "./answer.js";
import type {DraftedToken, PredictorStats, Status} from "./stats.js";
import {PassTimer, whyDraftsWouldChangeAnswer} from "./stock-loop.js";
import {Tally} from "./tally.js";

/** After this many empty drafts in a row, `stats` calls drafting off. */
const EMPTY_ROUNDS_WHEN_OFF = 8;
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

interface Parts {
  model?: DraftModel | undefined;
  sampler?: NativeChain | undefined;
  memory?: DraftMemory | undefined;
}

/** Not a closure, which would hold the predictor. */
const answerOf = (model: DraftModel, question: Question) => model.answer(question);

/** What foretoken's three predictors share: each is a sequence of its target's engine, with its own configuration. */
export abstract class EnginePredictor extends TokenPredictor {
  /** @internal Absent where the user has left it open. */
  readonly kernelsOption: boolean | undefined;
  /** @internal */
  readonly tally = new Tally();
  readonly #config: EngineConfig;
  readonly #parts: Parts;
  readonly #adopts: boolean;
  readonly #answer: Answer;
  readonly #timer = new PassTimer();
  #opened: Drafter | undefined;
  #target: LlamaContextSequence | undefined;
  #lease: Lease | undefined;
  /** Only under the host's loop. Ours has its own. */
  #window: SlidingWindow | undefined;
  #arithmetic = hostArithmetic("It has no target yet.");
  #owned: DraftSequence | undefined;
  /** Brings the model to the target. It rejects only for the caller's mistakes, and is tried again after a fault. */
  #attaching: Promise<void> | undefined;
  #stopListening: (() => void) | undefined;
  /** The input of a request that has not been reset for yet, and may be for a new target. */
  #input: Uint32Array | undefined;
  #stateLength = 0;
  /** Changes with the state, so that a draft for an earlier one is recognized. */
  #version = 0;
  #isStopped = false;
  #lastDraft: readonly DraftedToken[] = [];
  #whyUnsafe: string | undefined;
  #fault: string | undefined;
  #loggedFault: string | undefined;
  #isDisposed = false;

  /** @internal */
  protected constructor(config: EngineConfig, {kernels, adoptSequence}: PredictorOptions, parts: Parts = {}) {
    super();
    this.kernelsOption = checkFlag("kernels", kernels);
    this.#adopts = checkFlag("adoptSequence", adoptSequence) ?? true;
    [this.#config, this.#parts] = [config, parts];
    this.#answer = new Answer(this.tally, parts.memory);
  }

  /** What it has drafted and what was accepted, and why drafting is off if it is. */
  get stats(): PredictorStats {
    return {...structuredClone(this.tally.totals[0]), ...this.status};
  }

  /** The latest draft, with each token's source and probability. */
  get lastDraft(): readonly DraftedToken[] {
    return this.#lastDraft;
  }

  /** Whether `dispose` was called. */
  get disposed(): boolean {
    return this.#isDisposed;
  }

  /** @internal */
  get status(): Status {
    const doesNotPay =
      this.tally.emptyRounds >= EMPTY_ROUNDS_WHEN_OFF ? "No draft is likely enough to pay for its time." : undefined;
    const trouble =
      this.#fault ?? this.#whyUnsafe ?? this.#window?.pauseReason ?? this.#link?.pauseReason ?? doesNotPay;
    const attached = this.#parts.model?.attached;
    return {
      ...this.#arithmetic,
      doorReason: this.#target?.tokenPredictor && Door.of(this.#target.context).reason,
      loop: this.#loop,
      fallbackReason: this.#link?.fallbackReason,
      backend: attached?.backend.name,
      device: attached?.backend.device,
      vocabulary: attached?.model.fit,
      offReason: this.#isDisposed ? "The predictor is disposed." : trouble,
    };
  }

  /** @internal The live sequence that generates with it, if any. */
  get owner(): LlamaContextSequence | undefined {
    const target = this.#target;
    return target?.tokenPredictor === this && !target.disposed && !target.context.disposed ? target : undefined;
  }

  /** @internal */
  protected get target(): LlamaContextSequence | undefined {
    return this.#target;
  }

  /** @internal Without a target, it has an engine of its own. */
  protected get drafter(): Drafter {
    return (this.#opened ??= this.#open(new native.NativeEngine()));
  }

  get #link(): LoopLink | undefined {
    return this.#target && loopLinks.get(this.#target);
  }

  get #loop(): PredictorStats["loop"] {
    if (this.#link && this.#link.fallbackReason === undefined) return "foretoken";
    return this.#target?.tokenPredictor ? "host" : undefined;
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
    if (this.#isDisposed || copy.length === 0) return;
    this.#stateLength = checkLimit(
      "The number of tokens in the state",
      this.#stateLength + copy.length,
      MOST_STATE_TOKENS,
    );
    this.#version++;
    const pass = this.#timer.stop();
    if (pass) this.drafter.engine.verified([[0, pass.size]], pass.ms);
    this.tally.add("verifyingMs", pass?.ms ?? 0);
    this.#answer.pushed(copy);
    this.#parts.model?.push(copy);
    this.drafter.sequence.push(copy);
  }

  /** The next tokens, as many as are expected to pay. None if the state changes before they are ready. Never rejects. */
  async predictTokens(): Promise<Token[]> {
    const draft = await this.#ask(this.#demand());
    if (this.#loop !== "foretoken") this.tally.pass();
    if (this.#loop === "host") this.#timer.start(draft.length);
    return draft;
  }

  /**
   * Ends work in the background. A waiting `predictTokens` gets what is ready.
   * @param untilPredictionsExhausted Also drafts no more until the tokens it has are used up or refuted. Default: false.
   */
  override stop(untilPredictionsExhausted = false): void {
    this.#isStopped = true;
    this.#opened?.sequence.stop(Boolean(untilPredictionsExhausted));
    if (!untilPredictionsExhausted && !this.#link?.generation) this.#endAnswer();
  }

  /** Replaces the input, such as the user's message. Its last 65,536 tokens are looked up even where the state lacks them. */
  override updateInputTokens(tokens: readonly Token[]): void {
    this.#input = checkTokens("tokens", tokens).slice(-MOST_SIDE_TOKENS);
    this.#opened?.sequence.setInput(this.#input);
  }

  /** Ends all work. Later calls do nothing and draft nothing. A draft sequence that you gave it stays usable. */
  override dispose(): void {
    this.#isDisposed = true;
    this.#leaveTarget();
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
    if (target !== this.#target) {
      const [lease, arithmetic] = this.#chooseKernels(target);
      this.#leaveTarget();
      [this.#target, this.#lease, this.#arithmetic, this.#attaching] = [target, lease, arithmetic, undefined];
      this.#opened = this.#open(engineOf(target.context, arithmetic.kernels));
      // Called by hand, its state is the caller's to keep.
      this.#stopListening =
        target.tokenPredictor && onClearHistory(target, (moment) => this.#forget(moment === "called"));
    }
    const {engine, sequence} = this.drafter;
    this.#attaching ??= this.#parts.model?.attach(engine, sequence, target).catch((error: unknown) => {
      if (hasCode(error, "ERR_VOCABULARY_MISMATCH")) throw error;
      this.#attaching = undefined;
      this.#report(messageOf(error));
    });
    this.#attaching?.catch(() => {});
  }

  #open(engine: NativeEngine): Drafter {
    const {model, sampler, memory} = this.#parts;
    const listener = listenerFor(model && new WeakRef(model), answerOf);
    const sequence = engine.open(this.#config, listener, sampler, memory?.native);
    if (this.#input) sequence.setInput(this.#input);
    return {
      engine,
      sequence,
      speaksFor: (predictor) => predictor === this && this.#isUnchanged,
      begin: (demand) => this.#begin(demand),
      passed: (ms = 0) => (this.tally.pass(), this.tally.add("verifyingMs", ms)),
      sampled: (token) => this.#answer.sampled(token),
    };
  }

  /** Whether no subclass has its own way of predicting. */
  get #isUnchanged(): boolean {
    return this.predictTokens === EnginePredictor.prototype.predictTokens;
  }

  #leaveTarget(): void {
    this.#version++;
    this.#endAnswer();
    if (this.#link && this.#link.drafter === this.#opened) this.#link.drafter = undefined;
    this.#opened?.sequence.close();
    this.#stopListening?.();
    this.#lease?.release();
    this.#parts.model?.detach();
  }

  async #reset(options: ResetOptions): Promise<void> {
    const {targetSequence: target, stateTokens, evaluateOptions = {}} = checkObject("The argument of reset", options);
    const [tokens, {model}] = [checkTokens("stateTokens", stateTokens), this.#parts];
    checkGrammarOption(checkObject("evaluateOptions", evaluateOptions).grammarEvaluationState);
    if ((target !== undefined || model) && !isHostSequence(target))
      throw invalid("targetSequence", "a LlamaContextSequence", target);
    if (target && target === model?.sequence)
      throw invalid("targetSequence", "another sequence than the draft sequence", "the same");
    if (target?.tokenPredictor === this && target !== this.#target) {
      if (this.#isDisposed) throw disposedError("tokenPredictor");
      if (this.owner) throw inUseError();
    }
    // Only the first reset on a host that is new to us waits here. A preload's batch waits too, and needs our wish.
    const proving = target?.tokenPredictor && Door.of(target.context).proving;
    if (target && proving) {
      const [waiting, lease] = [++this.#version, ContextKernels.of(target.context).join(this.kernelsOption ?? true)];
      await proving;
      lease.release();
      if (waiting !== this.#version) return;
    }
    if (this.#isDisposed) return;

    if (target) this.meet(target);
    const [link, loop, {drafter}, version] = [this.#link, this.#loop, this, ++this.#version];
    if (link) link.drafter = drafter;
    if (!link?.generation || link.generation !== this.#answer.generation) this.#endAnswer();
    this.#answer.reset(link?.generation);
    [this.#input, this.#fault, this.#isStopped, this.#stateLength] = [undefined, undefined, false, tokens.length];
    this.#whyUnsafe = target && loop === "host" ? whyDraftsWouldChangeAnswer(target.model, evaluateOptions) : undefined;
    if (target) this.#window = loop === "host" && target.tokenPredictor === this ? guardStockLoop(target) : undefined;
    this.#timer.reset();
    // Where rounding depends on the drafts, a request that should repeat its answer must repeat its drafts.
    const {temperature = 0, seed} = evaluateOptions;
    const isRepeatable = loop !== undefined && !this.#arithmetic.exact && (temperature <= 0 || seed !== undefined);
    if (target) model?.reset(target, tokens, evaluateOptions, isRepeatable);
    drafter.sequence.reset(tokens, target?.nextTokenIndex ?? 0, isRepeatable);
    if (!target) return;

    if (model) await this.#attaching;
    if (loop === "host" && target.tokenPredictor === this) this.#adopt(target);
    // Under foretoken's loop, the model reads the prompt in the target's passes.
    if (!model || loop === "foretoken") return;
    await setImmediate();
    if (this.#isStopped && loop === "host") {
      // The host is preloading. Erasing nothing waits for its pass, which ours would only slow down.
      await setImmediate();
      await target.eraseContextTokenRanges([]).catch(() => {});
    }
    if (version === this.#version && this.#whyUnsafe === undefined)
      await this.#ask({kind: "Prompt", size: 0, unread: 0});
  }

  /** From then on, the context's new sequences are adopted before their first generation. */
  #adopt(target: LlamaContextSequence): void {
    if (!this.#adopts || !this.#isUnchanged || this.#isDisposed || target.disposed) return;
    adopt(target, this);
    const hooks = sequenceHooksOf(target.context);
    hooks.adopting ??= EnginePredictor.#adoptingAfter(hooks.plain);
  }

  static #adoptingAfter(plain: GetSequence): GetSequence {
    return (options) => {
      const [sequence, {tokenPredictor: predictor}] = [plain(options), options];
      if (predictor instanceof EnginePredictor && !predictor.#target) predictor.#adopt(sequence);
      return sequence;
    };
  }

  async #ask(demand: PassDemand): Promise<Token[]> {
    const round = this.#begin(demand);
    if (!round) return [];
    const [reply] = await this.drafter.engine.predict([{sequence: round.sequence, lane: 0, demand}]);
    return round.finish(reply);
  }

  #begin(demand: PassDemand): Round | undefined {
    if (this.#isDisposed) return undefined;
    const [version, {sequence}, isDraft] = [this.#version, this.drafter, demand.kind !== "Prompt"];
    const fault = this.#parts.model?.refresh(sequence, isDraft && this.#whyUnsafe === undefined);
    this.#report(fault);
    if (fault !== undefined && !this.#parts.model?.isGone) return undefined;
    const finish: Round["finish"] = (reply) => {
      if (!reply) return [];
      for (const name of ["draftingMs", "draftModelTokens"] as const) this.tally.add(name, reply[name]);
      if (version !== this.#version) return [];
      this.#report(reply.fault);
      if (!isDraft) return [];
      this.#lastDraft = reply.tokens as DraftedToken[];
      this.tally.offer(this.#lastDraft, this.#loop === "host" ? 1 : Infinity);
      return this.#lastDraft.map(({token}) => token);
    };
    return {sequence: sequence.id, finish};
  }

  #endAnswer(): void {
    const length = this.#answer.end(this.#target?.model);
    if (length > 0) this.#opened?.sequence.end(length);
  }

  /** @param withSideTexts Also the input and the predicted output. Those set after `clearHistory` was called must stay. */
  #forget(withSideTexts: boolean): void {
    this.#version++;
    this.#endAnswer();
    [this.#lastDraft, this.#stateLength] = [[], 0];
    this.drafter.sequence.forgetHistory();
    if (!withSideTexts) return;
    this.updateInputTokens([]);
    this.drafter.sequence.setPredictedOutput(new Uint32Array());
  }

  /** A speculative sequence has chosen for itself, and a target that does not generate with a predictor is left alone. */
  #chooseKernels(target: LlamaContextSequence): [Lease | undefined, Arithmetic] {
    const [kernels, wish] = [ContextKernels.of(target.context), this.kernelsOption];
    const hasChosen = loopLinks.get(target)?.isAdopted === false;
    if (hasChosen && wish !== undefined) kernels.check(wish);
    const lease = target.tokenPredictor && !hasChosen ? kernels.join(wish ?? true) : undefined;
    return [lease && {...lease, release: atEndOf(target, lease.release)}, kernels.arithmetic];
  }

  #demand(): PassDemand {
    const [target, loop] = [this.#target, this.#loop];
    if (!target || !loop) return {kind: "Everything"};
    // On an adopted sequence, only a generation of the host's loop that has been resumed calls this.
    const isUnsafe =
      (this.#whyUnsafe ?? this.#window?.pauseReason) !== undefined || (loop === "foretoken" && this.#link?.isAdopted);
    const room = isUnsafe ? 0 : roomForDraft(target.context, this.#stateLength);
    return {kind: "Loop", room, usable: loop === "host" ? Math.min(room, 1) : room};
  }

  #report(fault: string | undefined): void {
    if (fault === undefined) return;
    this.#fault = fault;
    if (this.#loggedFault !== fault) log("warn", (this.#loggedFault = fault));
  }
}
