import type {LlamaContextSequence, SequenceEvaluateOptions, Token} from "node-llama-cpp";
import type {Columns, NativePredictor, Question} from "../../index.js";
import {messageOf} from "../errors.js";
import {deviceInfo, deviceOf} from "../host/device.js";
import {GrammarCursor} from "../host/grammar.js";
import {ContextKernels, type Lease} from "../host/kernels.js";
import {threadLimit, threadsOf, usefulThreads} from "../host/threads.js";
import {checkVocabularies, vocabularyOf} from "../host/vocabulary.js";
import {native} from "../native.js";
import type {StageReplay} from "../sampling/replay.js";
import type {Backend} from "./backend.js";
import {DraftSequence} from "./draft-sequence.js";
import {evaluateOnHost} from "./host-evaluate.js";
import {type DraftEvaluateOptions, DraftOptions} from "./options.js";
import {rangesToDrop} from "./shift.js";
import {type AnyDraftSequence, backendOfHostSequence, isHostSequence} from "./source.js";

/** A predictor's draft model: brings it to the engine, and answers what the engine asks while it drafts. */
export class DraftModel {
  backend: Backend | undefined;
  readonly #overrides: DraftEvaluateOptions;
  readonly #customStages: Map<number, StageReplay> | undefined;
  #target: LlamaContextSequence | undefined;
  #options = new DraftOptions({}, {});
  #grammarOption: SequenceEvaluateOptions["grammarEvaluationState"];
  /** The target's grammar at the end of the state. */
  #grammar: GrammarCursor | undefined;
  #favoured: Token[] = [];
  /** Puts our kernels under a model that runs on the host. */
  #lease: Lease | undefined;

  constructor(
    readonly sequence: AnyDraftSequence,
    overrides: DraftEvaluateOptions = {},
    customStages?: Map<number, StageReplay>,
  ) {
    this.#overrides = overrides;
    this.#customStages = customStages;
    // Loads now what would otherwise delay the first answer.
    if (isHostSequence(sequence)) backendOfHostSequence(sequence).catch(() => {});
  }

  get priority(): number {
    return this.#options.priority;
  }

  /** Gives the engine this model, unless it has gone on to another target meanwhile. */
  async attach(engine: NativePredictor, target: LlamaContextSequence): Promise<void> {
    this.detach();
    this.#target = target;
    this.backend = undefined;
    const {sequence} = this;
    const backend = await (sequence instanceof DraftSequence
      ? sequence.backendFor(target.model)
      : backendOfHostSequence(sequence));
    if (this.#target !== target) return;
    if (backend.name === "host") checkVocabularies(vocabularyOf(target.model), backend.vocabulary);
    this.backend = backend;
    this.#lease = backend.name === "host" ? ContextKernels.of(backend.sequence.context).join("either") : undefined;
    const kernels = this.#lease?.arithmetic.kernels ?? native.buildInfo().kernels ?? "host";
    const {totalParameters, modelSize} = target.model.fileInsights;
    const threads = Math.min(backend.threads, threadLimit(target.model.llama));
    const traits = {
      threads,
      capacity: backend.capacity,
      batchSize: backend.batchSize,
      // Prompts cost by parameters and steps by bytes. Hope for the better; timings will correct it.
      sizeRatio: Math.min(backend.parameters / totalParameters, backend.bytes / modelSize) || 1,
      ownCompute: hasOwnCompute({...backend, threads}, target),
      device: deviceInfo(backend.device === "cpu", kernels, backend.bytes, backend.parameters),
    };
    engine.setModel(traits, backend.name === "native" ? backend.sequence : undefined);
  }

  detach(): void {
    this.#lease?.release();
    this.#target = undefined;
  }

  reset(target: LlamaContextSequence, options: SequenceEvaluateOptions, isRepeatable: boolean): void {
    this.#options = new DraftOptions(options, this.#overrides, isRepeatable);
    this.#grammarOption = options.grammarEvaluationState;
    this.#grammar =
      typeof this.#grammarOption === "function" ? undefined : GrammarCursor.of(target.model, this.#grammarOption);
    this.#customStages?.forEach((stage) => stage.restart());
  }

  /** A grammar that was given as a state is a snapshot, and has to be moved along. */
  push(tokens: Uint32Array): void {
    if (typeof this.#grammarOption === "function") return;
    for (const token of tokens) if (this.#grammar?.advance(token as Token) === false) this.#grammar = undefined;
  }

  /** Tells the engine how the options stand now. */
  refresh(engine: NativePredictor, lastToken: number | undefined): void {
    if (this.#target && typeof this.#grammarOption === "function")
      this.#grammar = GrammarCursor.of(this.#target.model, this.#grammarOption);
    const sampling = this.#options.resolve(lastToken, this.#grammar !== undefined);
    this.#favoured = sampling.biases.filter(([, bias]) => bias > 0).map(([token]) => token as Token);
    engine.setSampling(sampling);
  }

  async answer(question: Question): Promise<{numbers?: number[]; rows?: Columns[]}> {
    const [backend, target] = [this.backend, this.#target];
    if (!backend || !target) throw new Error("it has no target");
    switch (question.kind) {
      case "Shift": {
        const full = {
          ...question,
          capacity: backend.capacity,
          base: isHostSequence(this.sequence) ? this.sequence : target,
        };
        const numbers = await rangesToDrop(full, this.#options.merged.contextShift).catch((cause: unknown) => {
          throw new Error(`its contextShift option threw: ${messageOf(cause)}`, {cause});
        });
        return {numbers};
      }
      case "Evaluate":
        return {rows: backend.name === "host" ? await evaluateOnHost(backend.sequence, question, this.#favoured) : []};
      case "Allowed": {
        const grammar = this.#grammar?.clone();
        if (!grammar) return {numbers: question.tokens};
        const isPossible = question.drafted.every((token) => grammar.advance(token as Token));
        return {numbers: question.tokens.filter((token) => isPossible && grammar.allows(token as Token))};
      }
      case "Custom":
        return {
          rows: [this.#customStages?.get(question.index)?.apply(question.answer, question.columns) ?? question.columns],
        };
    }
  }
}

/** Whether the draft can run during the target's pass without slowing it. */
function hasOwnCompute(draft: Backend, {context, model}: LlamaContextSequence): boolean {
  const target = deviceOf(model);
  if (draft.device !== "cpu" && target.device !== "cpu") return false;
  return !draft.usesCpu || !target.usesCpu || draft.threads + threadsOf(context) <= usefulThreads(model.llama);
}
