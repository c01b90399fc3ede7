// The inside of a sequence, as the verification loop needs it.

import type {
  ContextShiftOptions,
  LlamaContextSequence,
  SequenceEvaluateOptions,
  Token,
  TokenMeter,
} from "node-llama-cpp";
import {Batches, missingForBatches} from "./context.js";
import {lacking} from "./lacking.js";
import {missingForGrammars} from "./model.js";

/** What the host's sampler gives for a position: the token, alone or before its metadata. */
export type Sampled = Token | [Token, ...unknown[]] | null | undefined;

/** One call of the host's decoder. The result has what `sample` returned at each position with logits. */
export interface Decode {
  tokens: Token[];
  logits: (true | undefined)[];
  priority: number | undefined;
  meter: TokenMeter;
  /** The host makes one such object per generation, so it also tells generations apart. */
  shift: ContextShiftOptions;
  sample(logitIndex: number, position: number): unknown;
  /** The context's next batch waits for this. */
  afterBatch?: ((stateLength: number) => unknown) | undefined;
}

/** A drafted token that is in the cache but not yet in `contextTokens`, with the place of its logits. */
export interface HiddenToken {
  token: Token;
  logitIndex: number;
}

export type GenerationOptions = SequenceEvaluateOptions & {contextShift: ContextShiftOptions};

export interface Hooks {
  /** Wraps a generation, which is the host's plain loop. */
  generate(options: GenerationOptions, plain: (options: GenerationOptions) => AsyncGenerator): AsyncGenerator;
  /** Stands in for every call of the decoder. */
  decode(request: Decode): Promise<unknown[]>;
  /** Wraps every call that reads or changes the cache as a whole. */
  withoutDrafts<T>(action: () => Promise<T>): Promise<T>;
}

type DecodeArguments = [
  Decode["tokens"],
  Decode["logits"],
  Decode["priority"],
  Decode["meter"],
  Decode["shift"],
  Decode["sample"],
  Decode["afterBatch"],
];
type LoopOptions = SequenceEvaluateOptions & {contextShiftOptions: ContextShiftOptions; tokenPredictor?: unknown};
type Method = (...parameters: unknown[]) => Promise<unknown>;

interface SequenceMembers {
  _evaluate(tokens: Token[], metadata: unknown, options: LoopOptions): AsyncGenerator;
  _speculativeEvaluate(tokens: Token[], metadata: unknown, options: LoopOptions): AsyncGenerator;
  _decodeTokens(...parameters: DecodeArguments): Promise<unknown[]>;
  _eraseContextTokenRanges: Method;
  _takeNamedCheckpoint: Method;
  takeCheckpoint: Method;
  adaptStateToTokens: Method;
  evaluateWithoutGeneratingNewTokens: Method;
  _checkpoints: Checkpoints;
  _checkpointOptions: {interval?: number | false};
  saveStateToFile: Method;
  loadStateFromFile: Method;
  _loadedTokenPredictions: HiddenToken[];
  _resetTokenPredictor: boolean;
  _validatedTokenPredictions: number;
  _refutedTokenPredictions: number;
  _usedTokenPredictions: number;
  _unusedTokenPredictions: number;
}

interface Checkpoints {
  getLastNamedCheckpointIndex(name: undefined): number;
  clearAllCheckpoints(): void;
}

const WHOLE_CACHE = [
  "_eraseContextTokenRanges",
  "_takeNamedCheckpoint",
  "takeCheckpoint",
  "adaptStateToTokens",
  "evaluateWithoutGeneratingNewTokens",
  "saveStateToFile",
  "loadStateFromFile",
] as const;

/** The names that the verification loop needs and this version of the host lacks. */
export function missingInternals(sequence: LlamaContextSequence): string[] {
  const {_checkpoints: checkpoints} = sequence as unknown as SequenceMembers;
  const counters = [
    "_validatedTokenPredictions",
    "_refutedTokenPredictions",
    "_usedTokenPredictions",
    "_unusedTokenPredictions",
  ];
  return [
    ...lacking(sequence, "function", ["_evaluate", "_speculativeEvaluate", "_decodeTokens", ...WHOLE_CACHE]),
    ...lacking(sequence, "object", ["_loadedTokenPredictions", "_checkpointOptions"]),
    ...lacking(checkpoints, "function", ["getLastNamedCheckpointIndex", "clearAllCheckpoints"]),
    ...lacking(sequence, "boolean", ["_resetTokenPredictor"]),
    ...lacking(sequence, "number", counters),
    ...missingForBatches(sequence.context),
    ...missingForGrammars(sequence.model),
  ];
}

/** The inside of a sequence for which `missingInternals` is empty. Its methods bypass the hooks. */
export class SequenceInternals {
  /** How many more tokens the cache holds than it would in plain decoding. */
  tokensAhead = 0;
  readonly batches: Batches;
  readonly #forDrafts: SequenceMembers;
  readonly #members: SequenceMembers;
  readonly #original: Pick<SequenceMembers, "_decodeTokens" | "_eraseContextTokenRanges" | "_takeNamedCheckpoint">;

  constructor(readonly sequence: LlamaContextSequence) {
    this.#members = sequence as unknown as SequenceMembers;
    const {_decodeTokens, _eraseContextTokenRanges, _takeNamedCheckpoint} = this.#members;
    this.#original = {_decodeTokens, _eraseContextTokenRanges, _takeNamedCheckpoint};
    this.batches = Batches.of(sequence);
    this.#forDrafts = viewForDrafts(sequence, this.isRecurrent);
  }

  /** Whether part of the model's state cannot be cut, only restored. */
  get isRecurrent(): boolean {
    const {isRecurrent, isHybrid} = this.sequence.model.fileInsights;
    return Boolean(isRecurrent || isHybrid);
  }

  /** Changes this one sequence, never its prototype. */
  install(hooks: Hooks): void {
    const members = this.#members;
    members._speculativeEvaluate = (tokens, metadata, options) => {
      const {contextShiftOptions, tokenPredictor: _, ...rest} = options;
      return hooks.generate({...rest, contextShift: contextShiftOptions}, (changed) =>
        members._evaluate(tokens, metadata, {...changed, contextShiftOptions}),
      );
    };
    members._decodeTokens = (tokens, logits, priority, meter, shift, sample, afterBatch) =>
      hooks.decode({tokens, logits, priority, meter, shift, sample, afterBatch});
    for (const name of WHOLE_CACHE) {
      const original = members[name];
      members[name] = (...parameters) => hooks.withoutDrafts(() => original.apply(members, parameters));
    }
    if (!this.isRecurrent) return;
    const name = "stateCellsStartIndex";
    const get = () => Reflect.get(Object.getPrototypeOf(members), name, members) - this.tokensAhead;
    Object.defineProperty(members, name, {get, configurable: true});
  }

  /** The host leaves this many tokens out of `contextTokens`, and empties the list when it erases them. */
  get hidden(): HiddenToken[] {
    return this.#members._loadedTokenPredictions;
  }

  /** Set by the host whenever the state changes other than by generating. */
  get isPredictorStale(): boolean {
    return this.#members._resetTokenPredictor;
  }

  set isPredictorStale(value: boolean) {
    this.#members._resetTokenPredictor = value;
  }

  /** The length of the state at which the host will next take a checkpoint by itself. */
  get nextCheckpointLength(): number {
    const {_checkpoints: checkpoints, _checkpointOptions: options} = this.#members;
    if (!this.sequence.needsCheckpoints || typeof options.interval !== "number") return Infinity;
    return checkpoints.getLastNamedCheckpointIndex(undefined) + Math.ceil(options.interval);
  }

  decode({tokens, logits, priority, meter, shift, sample, afterBatch}: Decode): Promise<unknown[]> {
    return this.#original._decodeTokens.call(this.#members, tokens, logits, priority, meter, shift, sample, afterBatch);
  }

  /** Erases the hidden tokens. A recurrent model loses the tokens since its last checkpoint too. */
  async eraseHidden(): Promise<void> {
    const start = this.sequence.nextTokenIndex;
    const options = {
      canResetTokenPredictor: false,
      canRemovePredictionTokens: true,
      skipLock: true,
      avoidEvaluation: true,
    };
    const ranges = [{start, end: start + this.hidden.length}];
    await this.batches.between(() => this.#original._eraseContextTokenRanges.call(this.#forDrafts, ranges, options));
  }

  /** Lets `eraseHidden` take a recurrent state back to where it is now. */
  async takeCheckpoint(): Promise<void> {
    if (!this.isRecurrent) return;
    this.#forDrafts._checkpoints.clearAllCheckpoints();
    await this.batches.between(() => this.#original._takeNamedCheckpoint.call(this.#forDrafts, "speculative", 1));
  }

  countValidated(): void {
    this.#members._validatedTokenPredictions++;
    this.#members._unusedTokenPredictions++;
  }

  countUsed(): void {
    this.#members._usedTokenPredictions++;
    this.#members._unusedTokenPredictions--;
  }

  countRefuted(count: number): void {
    this.#members._refutedTokenPredictions += count;
  }
}

/**
 * The sequence as it takes a draft back, between batches. Its context is another object, whose lock is free. A recurrent
 * state gets a checkpoint that no other call sees.
 */
function viewForDrafts(sequence: LlamaContextSequence, isRecurrent: boolean): SequenceMembers {
  const members = sequence as unknown as SequenceMembers;
  const own = new Map<PropertyKey, unknown>([["_context", Object.create(sequence.context)]]);
  if (isRecurrent) {
    const checkpoints = new (members._checkpoints.constructor as new () => Checkpoints)();
    sequence.onDispose.createOnceListener(() => checkpoints.clearAllCheckpoints());
    own.set("_checkpoints", checkpoints).set("_checkpointOptions", {});
  }
  return new Proxy(members, {get: (target, name) => own.get(name) ?? Reflect.get(target, name)});
}
