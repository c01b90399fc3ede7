import type {LlamaContextSequence, SequenceEvaluateOptions, Token} from "node-llama-cpp";
import type {NativeEngine, NativeModel, NativeSequence, Question, Responder, Response} from "../../index.js";
import {messageOf} from "../errors.js";
import type {HeadName} from "../head/file.js";
import {Head} from "../head/head.js";
import type {DraftToTime} from "../host/costs.js";
import {GrammarCursor} from "../host/grammar.js";
import {laneOf} from "../host/internals/sequence.js";
import {ContextKernels, type Lease} from "../host/kernels.js";
import type {StageReplay} from "../sampling/replay.js";
import {leaveDraftAlone} from "../speculation/speculation.js";
import type {Backend} from "./backend.js";
import {type DraftEvaluateOptions, DraftOptions} from "./options.js";
import {rangesToDrop} from "./shift.js";
import {backendOf, backendOfHostSequence, type DraftModelSource, isHostSequence} from "./source.js";

/** A predictor's draft model: brings it to the engine, and answers what the engine asks while it drafts. */
export class DraftModel {
  /** Where it runs and its place in the engine, once it has a target. */
  attached: {backend: Backend; model: NativeModel; slot: number | undefined} | undefined;
  readonly #overrides: DraftEvaluateOptions;
  readonly #customStages: Map<number, StageReplay> | undefined;
  #target: LlamaContextSequence | undefined;
  #options = new DraftOptions({}, {});
  #grammarOption: SequenceEvaluateOptions["grammarEvaluationState"];
  /** The target's grammar at the end of the state. */
  #grammar: GrammarCursor | undefined;
  #lastToken: number | undefined;
  /** Puts our kernels under a model that runs on the host. */
  #lease: Lease | undefined;

  constructor(
    readonly sequence: DraftModelSource,
    overrides: DraftEvaluateOptions = {},
    customStages?: Map<number, StageReplay>,
  ) {
    this.#overrides = overrides;
    this.#customStages = customStages;
    if (!isHostSequence(sequence)) return;
    // Loads now what would otherwise delay the first answer.
    backendOfHostSequence(sequence).catch(() => {});
    leaveDraftAlone(sequence);
  }

  /** Whether its sequence is disposed, or has left for a GPU. */
  get isGone(): boolean {
    return this.sequence.disposed || this.attached?.backend.isDisposed === true;
  }

  get head(): HeadName | undefined {
    return this.sequence instanceof Head && !this.sequence.disposed ? this.sequence.name : undefined;
  }

  get toTime(): DraftToTime | undefined {
    if (!this.attached) return undefined;
    const {backend, model, slot = 0} = this.attached;
    const time = () => model.survey(slot);
    const {placement, batchSize, capacity} = backend.info;
    return {
      key: [backend.name, backend.device, this.head, placement, Math.min(128, batchSize, capacity)],
      time: () => backend.lender?.during(time) ?? time(),
    };
  }

  /** Gives the engine's sequence this model, unless it has gone on to another target meanwhile. */
  async attach(engine: NativeEngine, user: NativeSequence, target: LlamaContextSequence): Promise<void> {
    this.detach();
    [this.#target, this.attached] = [target, undefined];
    user.expectModel();
    let [model, slot]: [NativeModel?, number?] = [];
    try {
      const backend = await backendOf(this.sequence, target.context);
      model = await backend.modelIn(engine, target.model.llama);
      if (backend.lender && isHostSequence(this.sequence))
        backend.lender.add(this.sequence, (slot = laneOf(this.sequence)));
      if (this.head) slot = laneOf(target);
      if (this.#target !== target) return;
      this.attached = {backend, model, slot};
      this.#lease = backend.lender && ContextKernels.of(backend.lender.context).join("either");
    } finally {
      user.setModel(model, slot);
    }
  }

  detach(): void {
    this.#lease?.release();
    this.#target = undefined;
  }

  reset(
    target: LlamaContextSequence,
    state: Uint32Array,
    options: SequenceEvaluateOptions,
    isRepeatable: boolean,
  ): void {
    this.#options = new DraftOptions(options, this.#overrides, isRepeatable);
    this.#lastToken = state.at(-1);
    this.#grammarOption = options.grammarEvaluationState;
    this.#grammar =
      typeof this.#grammarOption === "function" ? undefined : GrammarCursor.of(target.model, this.#grammarOption);
    this.#customStages?.forEach((stage) => stage.restart());
  }

  /** A grammar that was given as a state is a snapshot, and has to be moved along. */
  push(tokens: Uint32Array): void {
    this.#lastToken = tokens.at(-1);
    if (typeof this.#grammarOption === "function") return;
    for (const token of tokens) if (this.#grammar?.advance(token as Token) === false) this.#grammar = undefined;
  }

  /**
   * Tells the engine how the options stand now, or only their priority. Returns what has gone wrong, if anything.
   * @param knowsGrammar Whether the engine has a copy of the target's grammar, and so asks nothing about it.
   */
  refresh(user: NativeSequence, willSample: boolean, knowsGrammar: boolean): string | undefined {
    if (this.isGone) {
      user.setModel(undefined);
      return "The draft model failed: its sequence is disposed";
    }
    try {
      user.setPriority(this.#options.priority);
      if (!willSample) return undefined;
      if (this.#target && typeof this.#grammarOption === "function")
        this.#grammar = knowsGrammar ? undefined : GrammarCursor.of(this.#target.model, this.#grammarOption);
      return void user.setSampling(this.#options.resolve(this.#lastToken, knowsGrammar || this.#grammar !== undefined));
    } catch (error) {
      return `An option of the draft model threw: ${messageOf(error)}`;
    }
  }

  async answer(question: Question, responder: Responder): Promise<void> {
    responder.answer(await this.#respond(question));
  }

  async #respond(question: Question): Promise<Response> {
    const [backend, target] = [this.attached?.backend, this.#target];
    if (!backend || !target || question.kind === "Borrow") throw new Error("it has no target");
    switch (question.kind) {
      case "Shift": {
        const base = isHostSequence(this.sequence) ? this.sequence : target;
        const full = {...question, capacity: backend.info.capacity, base};
        // The user's functions may need the draft's context themselves.
        void backend.lender?.recall();
        const ranges = await rangesToDrop(full, this.#options.merged.contextShift).catch((cause: unknown) => {
          throw new Error(`its contextShift option threw: ${messageOf(cause)}`, {cause});
        });
        return {kind: "Shift", ranges};
      }
      case "Allowed": {
        const grammar = this.#grammar?.clone();
        const isPossible = question.drafted.every((token) => grammar?.advance(token as Token) ?? true);
        const tokens = question.tokens.filter((token) => isPossible && (grammar?.allows(token as Token) ?? true));
        return {kind: "Allowed", tokens};
      }
      case "Custom": {
        const stage = this.#customStages?.get(question.index);
        return {kind: "Custom", columns: stage?.apply(question.answer, question.columns) ?? question.columns};
      }
    }
  }
}
