// A predictor's link to the Rust engine of one target's context. It sends the engine the sequence's tokens, and gets its
// drafts. A predictor that moves to another target gets a new one.

import {setImmediate} from "node:timers/promises";
import type {
  LlamaContextSequence,
  LlamaGrammarEvaluationState,
  SequenceEvaluateOptions,
  Token,
  TokenPredictor,
} from "node-llama-cpp";
import type {DraftReply, EngineConfig, NativeChain, NativeEngine, NativeSequence, PassDemand} from "../../index.js";
import {checkLimit, MOST_STATE_TOKENS} from "../checks.js";
import {listenerFor} from "../draft/listener.js";
import type {DraftModel} from "../draft/model.js";
import {hasCode, messageOf} from "../errors.js";
import {costsOf} from "../host/costs.js";
import {Door} from "../host/door.js";
import {engineOf} from "../host/engine.js";
import {grammarsOf} from "../host/grammar-copies.js";
import {nativeGrammarOf} from "../host/internals/model.js";
import {guardStockLoop} from "../host/internals/sequence.js";
import type {SlidingWindow} from "../host/internals/window.js";
import {type Arithmetic, hostArithmetic} from "../host/kernels.js";
import {statusOf} from "../host/notes.js";
import {log} from "../logger.js";
import {type LoopLink, loopLinks, predict, type Round} from "../loop/link.js";
import {roomForDraft} from "../loop/room.js";
import type {DraftMemory} from "../memory.js";
import {native} from "../native.js";
import {Answer} from "./answer.js";
import type {DraftedToken, Status} from "./stats.js";
import {PassTimer, whyDraftsWouldChangeAnswer} from "./stock-loop.js";
import type {Tally} from "./tally.js";

/** What a predictor keeps from one target to the next. */
export interface Parts {
  config: EngineConfig;
  tally: Tally;
  predictor: TokenPredictor;
  /** Whether no subclass has its own way of predicting. */
  isUnchanged(): boolean;
  model?: DraftModel | undefined;
  sampler?: NativeChain | undefined;
  memory?: DraftMemory | undefined;
}

/** What holds from one reset to the next. */
class State {
  /** Changes with the tokens, so that a draft for earlier ones is recognized. */
  version = {};
  isStopped = false;
  /** Whether the engine has said that no more drafts will come. */
  isOver = false;
  /** Whether the engine has a copy of the target's grammar. */
  knowsGrammar = false;
  fault: string | undefined;
  readonly timer = new PassTimer();

  /** The last two are only for the host's loop. Ours needs no such care, and has its own window. */
  constructor(
    public length = 0,
    readonly whyUnsafe?: string,
    readonly window?: SlidingWindow,
  ) {}
}

export class EngineClient {
  readonly engine: NativeEngine;
  readonly sequence: NativeSequence;
  readonly answer: Answer;
  #state = new State();
  /** Brings the model to the target. It rejects only for the caller's mistakes, and is tried again after a fault. */
  #attaching: Promise<void> | undefined;
  /** The model for which the engine has a table of costs, or false for none. */
  #timed: object | false | undefined;
  #loggedFault: string | undefined;

  /** Without a target, it has an engine of its own. */
  constructor(
    readonly parts: Parts,
    readonly target?: LlamaContextSequence,
    readonly arithmetic: Arithmetic = hostArithmetic("It has no target yet."),
  ) {
    this.engine = target ? engineOf(target.context, arithmetic.kernels) : new native.NativeEngine();
    this.sequence = this.engine.open(parts.config, listenerFor(parts.model), parts.sampler, parts.memory?.native);
    this.answer = new Answer(parts.tally, parts.memory);
  }

  get loop(): Status["loop"] {
    if (this.#link && this.#link.fallbackReason === undefined) return "foretoken";
    return this.target?.tokenPredictor ? "host" : undefined;
  }

  get status(): Status {
    const [{model}, {fault, whyUnsafe, window}] = [this.parts, this.#state];
    return {
      ...this.arithmetic,
      ...statusOf(this.target?.tokenPredictor && this.target.context, model?.head),
      doorReason: this.target?.tokenPredictor && Door.of(this.target.context).reason,
      loop: this.loop,
      fallbackReason: this.#link?.fallbackReason,
      backend: model?.attached?.backend.name,
      device: model?.attached?.backend.device,
      vocabulary: model?.attached?.model.fit,
      offReason: fault ?? whyUnsafe ?? window?.pauseReason ?? this.#link?.pauseReason,
    };
  }

  get knowsGrammar(): boolean {
    return this.#state.knowsGrammar;
  }

  get #link(): LoopLink | undefined {
    return this.target && loopLinks.get(this.target);
  }

  /** Starts to bring the draft model in, unless that has been done. */
  attach(): Promise<void> | undefined {
    const {engine, sequence, target} = this;
    this.#attaching ??=
      target &&
      this.parts.model?.attach(engine, sequence, target).catch((error: unknown) => {
        if (hasCode(error, "ERR_VOCABULARY_MISMATCH")) throw error;
        this.#attaching = undefined;
        this.#report(messageOf(error));
      });
    this.#attaching?.catch(() => {});
    return this.#attaching;
  }

  /** Gives the engine a table of costs if the target's rounding depends on the drafts. Returns whether that is new. */
  async findCosts(): Promise<boolean> {
    const [{target, arithmetic, loop}, {model}] = [this, this.parts];
    const timed = model?.attached?.model ?? false;
    if (!target || !loop || arithmetic.exact || this.#timed === timed) return false;
    try {
      this.sequence.setCosts(await costsOf(target, arithmetic.kernels, model?.toTime));
      return ((this.#timed = timed), true);
    } catch (error) {
      log("debug", `This answer learns its costs as it goes. The target cannot be timed: ${messageOf(error)}`);
      return false;
    }
  }

  /** @param onHostLoop Called if the host's own loop has this very predictor, once the model is there. */
  async reset(tokens: Uint32Array, options: SequenceEvaluateOptions, onHostLoop: () => void): Promise<void> {
    const [{target, loop, sequence}, link, {model, predictor}] = [this, this.#link, this.parts];
    if (link) link.client = this;
    if (!link?.generation || link.generation !== this.answer.generation) this.#endAnswer();
    this.answer.reset(link?.generation);
    const onHost = loop === "host" ? target : undefined;
    const state = (this.#state = new State(
      tokens.length,
      onHost && whyDraftsWouldChangeAnswer(onHost.model, options),
      onHost?.tokenPredictor === predictor ? guardStockLoop(onHost) : undefined,
    ));
    // Where rounding depends on the drafts, a request that should repeat its answer must repeat its drafts.
    const [{temperature = 0, seed}, {version}] = [options, state];
    const isRepeatable = loop !== undefined && !this.arithmetic.exact && (temperature <= 0 || seed !== undefined);
    const cached = (target?.nextTokenIndex ?? 0) + (link?.cachedTokens ?? 0);
    if (target) model?.reset(target, tokens, options, isRepeatable);
    sequence.reset(tokens, cached, isRepeatable);
    if (!target) return;

    await this.attach();
    const isCurrent = () => this.#state.version === version;
    // A preload stops its predictor at once, and has no use for a table.
    if (!state.isStopped && (await this.findCosts()) && isCurrent()) sequence.reset(tokens, cached, isRepeatable);
    if (onHost?.tokenPredictor === predictor) onHostLoop();
    // Under foretoken's loop, the model reads the prompt in the target's passes.
    if (!model || loop === "foretoken") return;
    await setImmediate();
    if (state.isStopped && onHost) {
      // The host is preloading. Erasing nothing waits for its pass, which ours would only slow down.
      await setImmediate();
      await target.eraseContextTokenRanges([]).catch(() => {});
    }
    if (isCurrent() && state.whyUnsafe === undefined) await this.#ask({kind: "Prompt", size: 0, unread: 0});
  }

  push(tokens: Uint32Array): void {
    const [state, {tally, model}] = [this.#state, this.parts];
    state.length = checkLimit("The number of tokens in the state", state.length + tokens.length, MOST_STATE_TOKENS);
    state.version = {};
    const pass = state.timer.stop();
    if (pass) this.engine.verified([[0, pass.size]], pass.ms);
    tally.add("verifyingMs", pass?.ms ?? 0);
    this.answer.pushed(tokens);
    model?.push(tokens);
    this.sequence.push(tokens);
  }

  /** On a host that is new to foretoken, the first answer under a grammar waits for a proof. */
  async expectGrammar(): Promise<void> {
    if (this.target) await grammarsOf(this.target.context);
  }

  /** Tells the engine which grammar binds the target's next token, if one does. */
  setGrammar(live: LlamaGrammarEvaluationState | undefined): void {
    const [state, {target}] = [this.#state, this];
    const grammars = target && (live || state.knowsGrammar) ? grammarsOf(target.context) : undefined;
    if (target && grammars && !(grammars instanceof Promise))
      state.knowsGrammar = this.sequence.setGrammar(grammars, live && nativeGrammarOf(target.model, live));
  }

  /** A draft for a caller other than foretoken's loop. */
  async predict(): Promise<Token[]> {
    const draft = this.#state.isOver ? this.parts.tally.offer([], 0) : await this.#ask(this.#demand());
    if (this.loop !== "foretoken") this.parts.tally.pass();
    if (this.loop === "host") this.#state.timer.start(draft.length);
    return draft;
  }

  stop(untilExhausted: boolean): void {
    this.#state.isStopped = true;
    this.sequence.stop(untilExhausted);
    if (!untilExhausted && !this.#link?.generation) this.#endAnswer();
  }

  /** Its part in a round, unless it can have none. */
  begin(demand: PassDemand): Round | undefined {
    const [state, {tally, model}, isDraft] = [this.#state, this.parts, demand.kind !== "Prompt"];
    const [{version}, fault] = [
      state,
      model?.refresh(this.sequence, isDraft && state.whyUnsafe === undefined, state.knowsGrammar),
    ];
    this.#report(fault);
    if (fault !== undefined && !model?.isGone) return undefined;
    const finish = (reply: DraftReply | undefined) => {
      if (!reply) return [];
      for (const name of ["draftingMs", "draftModelTokens"] as const) tally.add(name, reply[name]);
      if (version !== this.#state.version) return [];
      this.#report(reply.fault);
      state.isOver = reply.isLast;
      return isDraft ? tally.offer(reply.tokens as DraftedToken[], this.loop === "host" ? 1 : Infinity) : [];
    };
    return {sequence: this.sequence.id, lender: model?.attached?.backend.lender, finish};
  }

  forgetHistory(): void {
    this.#endAnswer();
    [this.#state.version, this.#state.length, this.parts.tally.lastDraft] = [{}, 0, []];
    this.sequence.forgetHistory();
  }

  close(): void {
    this.#state.version = {};
    this.#endAnswer();
    if (this.#link?.client === this) this.#link.client = undefined;
    this.sequence.close();
    this.parts.model?.detach();
  }

  async #ask(demand: PassDemand): Promise<Token[]> {
    const round = this.begin(demand);
    return round?.finish((await predict(this.engine, [{round, lane: 0, demand}]))[0]) ?? [];
  }

  #demand(): PassDemand {
    const [{target, loop}, {whyUnsafe, window, length}] = [this, this.#state];
    if (!target || !loop) return {kind: "Everything"};
    // On an adopted sequence, only a generation of the host's loop that has been resumed calls this.
    const isUnsafe =
      (whyUnsafe ?? window?.pauseReason) !== undefined || (loop === "foretoken" && this.#link?.isAdopted);
    const room = isUnsafe ? 0 : roomForDraft(target.context, length);
    return loop === "host" ? {kind: "HostLoop", room} : {kind: "Loop", room, usable: room};
  }

  #endAnswer(): void {
    const length = this.answer.end(this.target?.model);
    if (length > 0) this.sequence.end(length);
  }

  #report(fault: string | undefined): void {
    if (fault === undefined) return;
    this.#state.fault = fault;
    if (this.#loggedFault !== fault) log("warn", (this.#loggedFault = fault));
  }
}
