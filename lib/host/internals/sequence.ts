// The inside of a sequence, as the verification loop needs it.

import {DisposedError} from "node-llama-cpp";
import type {
  ContextShiftOptions,
  LlamaContextSequence,
  SequenceEvaluateOptions,
  Token,
  TokenMeter,
  TokenPredictor,
} from "node-llama-cpp";
import type {GreedyConfig, LentSequence, ReturnedSequence} from "../../../index.js";
import {isRecurrent} from "../device.js";
import {missingForCheckpoints, refuseDraftCheckpoints} from "./checkpoints.js";
import {Batches, missingForBatches} from "./context.js";
import {lacking} from "./lacking.js";
import {missingForGrammars} from "./model.js";
import {replaceMembers} from "./replace.js";
import {missingForWindows, SlidingWindow} from "./window.js";

/** The host's sampler gives the token alone or before its metadata, and nothing or -1 if it fails. */
export function tokenOf(sampled: unknown): unknown {
  return Array.isArray(sampled) ? sampled[0] : sampled;
}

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

/** Stands for a hidden token that no sampled one can match. */
const FILLER: HiddenToken = {token: NaN as Token, logitIndex: NaN};

export type GenerationOptions = SequenceEvaluateOptions & {contextShift: ContextShiftOptions};

/** What the host makes of a generation's options for one token, with their functions called. */
export interface SamplerConfig extends GreedyConfig {
  temperature?: number;
  repeatPenaltyMaxTokens?: number;
  xtcProbability?: number;
  dryRepeatPenaltyStrength?: number;
  grammarEvaluationState?: unknown;
}

export interface Hooks {
  /** Wraps a generation, which is the host's plain loop. It may want probabilities or confidence with each token. */
  generate(
    options: GenerationOptions,
    wantsMetadata: boolean,
    plain: (options: GenerationOptions) => AsyncGenerator,
  ): AsyncGenerator;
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
  _evaluate(tokens: Token[], metadata: Record<string, unknown>, options: LoopOptions): AsyncGenerator;
  _speculativeEvaluate(tokens: Token[], metadata: Record<string, unknown>, options: LoopOptions): AsyncGenerator;
  _decodeTokens(...parameters: DecodeArguments): Promise<unknown[]>;
  _resolveSamplerConfig(options: SequenceEvaluateOptions): SamplerConfig;
  _eraseContextTokenRanges: Method;
  _takeNamedCheckpoint: Method;
  takeCheckpoint: Method;
  adaptStateToTokens: Method;
  evaluateWithoutGeneratingNewTokens: Method;
  _checkpoints: Checkpoints;
  _checkpointOptions: {interval?: number | false};
  dispose: Method;
  saveStateToFile: Method;
  loadStateFromFile: Method;
  _loadedTokenPredictions: HiddenToken[];
  _contextTokens: Token[];
  _nextTokenIndex: number;
  _sequenceId: number;
  _tokenPredictor: TokenPredictor | undefined;
  _tokenPredictorOwner: object;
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
    ...lacking(sequence, "function", [
      "_evaluate",
      "_speculativeEvaluate",
      "_decodeTokens",
      "_resolveSamplerConfig",
      ...WHOLE_CACHE,
    ]),
    ...lacking(sequence, "object", ["_loadedTokenPredictions", "_checkpointOptions", "_tokenPredictorOwner"]),
    ...(hasPredictorGetter(sequence) ? [] : ["_tokenPredictor"]),
    ...lacking(checkpoints, "function", ["getLastNamedCheckpointIndex", "clearAllCheckpoints"]),
    ...lacking(sequence, "boolean", ["_resetTokenPredictor"]),
    ...lacking(sequence, "number", ["_sequenceId", ...counters]),
    ...missingForCheckpoints(sequence),
    ...missingForWindows(sequence),
    ...missingForBatches(sequence.context),
    ...missingForGrammars(sequence.model),
  ];
}

/** The member is `undefined` without a predictor, so it is recognized by the getter that reads it. */
function hasPredictorGetter(sequence: LlamaContextSequence): boolean {
  return Reflect.get(Object.getPrototypeOf(sequence), "tokenPredictor", {_tokenPredictor: sequence}) === sequence;
}

/** llama.cpp's id for it. */
export function laneOf(sequence: LlamaContextSequence): number {
  return (sequence as unknown as SequenceMembers)._sequenceId;
}

/** Only under its context's lock, until `takeSequenceBack`. */
export function lendSequence(sequence: LlamaContextSequence): LentSequence {
  return {slot: laneOf(sequence), tokens: new Uint32Array((sequence as unknown as SequenceMembers)._contextTokens)};
}

/** Makes the host's books true again after drafts have run on the sequence. */
export function takeSequenceBack(
  sequence: LlamaContextSequence,
  {tokens, inputTokens, outputTokens}: ReturnedSequence,
): void {
  const members = sequence as unknown as SequenceMembers;
  if (inputTokens + outputTokens === 0 && tokens.length === members._nextTokenIndex) return;
  Object.assign(members, {_contextTokens: [...tokens], _nextTokenIndex: tokens.length, _resetTokenPredictor: true});
  members._loadedTokenPredictions.length = 0;
  members._checkpoints.clearAllCheckpoints();
  sequence.tokenMeter.useTokens(inputTokens, "input");
  sequence.tokenMeter.useTokens(outputTokens, "output");
}

/** Replaces the predictor of a sequence for which `missingInternals` is empty. */
export function setPredictor(
  sequence: LlamaContextSequence,
  predictor: TokenPredictor | undefined,
): LlamaContextSequence {
  Reflect.deleteProperty(sequence, "tokenPredictor");
  Object.assign(sequence, {_tokenPredictor: predictor, _resetTokenPredictor: true});
  return sequence;
}

/** Calls `action` once, at the first step of the sequence's next generation, which then goes on as it has left things. */
export function beforeNextGeneration(sequence: LlamaContextSequence, action: () => unknown): void {
  const members = sequence as unknown as SequenceMembers;
  members._speculativeEvaluate = async function* waiting(...parameters) {
    if (members._speculativeEvaluate === waiting) Reflect.deleteProperty(members, "_speculativeEvaluate");
    action();
    yield* members._speculativeEvaluate(...parameters);
  };
}

const guarded = new WeakSet<LlamaContextSequence>();

/** Keeps the host's own loop from changing later answers, for the rest of the sequence's life. Returns its window, if it has one. */
export function guardStockLoop(sequence: LlamaContextSequence): SlidingWindow | undefined {
  if (missingInternals(sequence).length > 0) return undefined;
  if (!guarded.has(sequence)) refuseDraftCheckpoints(sequence);
  guarded.add(sequence);
  return SlidingWindow.of(sequence);
}

/** The inside of a sequence for which `missingInternals` is empty. Its methods bypass the hooks. */
export class SequenceInternals {
  /** How many more tokens the cache holds than it would in plain decoding. */
  tokensAhead = 0;
  /** Whether the cache is what reading its tokens gives. A cut in the middle or a loaded state ends that. */
  isAsRead = false;
  readonly batches: Batches;
  readonly window: SlidingWindow | undefined;
  readonly #forDrafts: SequenceMembers;
  readonly #members: SequenceMembers;
  readonly #original: Pick<SequenceMembers, "_decodeTokens" | "_resolveSamplerConfig" | "_eraseContextTokenRanges">;
  /** Set while the host samples with a config that has been resolved already. */
  #config: SamplerConfig | undefined;
  /** The host shows a sequence as disposed only after a wait for its lock. */
  #isEnding = false;
  readonly #decodes = new Set<Promise<unknown>>();

  constructor(readonly sequence: LlamaContextSequence) {
    this.#members = sequence as unknown as SequenceMembers;
    this.window = SlidingWindow.of(sequence);
    const {_decodeTokens, _resolveSamplerConfig, _eraseContextTokenRanges} = this.#members;
    this.#original = {_decodeTokens, _resolveSamplerConfig, _eraseContextTokenRanges};
    this.batches = Batches.of(sequence.context);
    this.#forDrafts = viewForDrafts(sequence);
  }

  /** Whether part of the model's state cannot be cut, only restored. */
  get isRecurrent(): boolean {
    return isRecurrent(this.sequence.model);
  }

  /** Changes this one sequence, never its prototype. Returns a function that undoes it. */
  install(hooks: Hooks): () => void {
    const members = this.#members;
    // A generation of the host's own loop that is resumed later must not take the hidden tokens for its own.
    members._tokenPredictorOwner = {};
    const withoutDrafts = (name: (typeof WHOLE_CACHE)[number]): Method => {
      const original = members[name];
      return (...parameters) =>
        hooks.withoutDrafts(() => {
          const ranges = name === "_eraseContextTokenRanges" ? (parameters[0] as {start: number; end: number}[]) : [];
          const isCut = ranges.some(({start, end}) => start !== end && Math.max(start, end) < members._nextTokenIndex);
          if (isCut || name === "loadStateFromFile") this.isAsRead = false;
          return original.apply(members, parameters);
        });
    };
    const {dispose} = members;
    const replacements: Partial<SequenceMembers> = {
      // The host would run a queued decode after it has wiped the sequence, and leave those tokens to the next one.
      dispose: () => {
        this.#isEnding = true;
        const end = () => dispose.call(members);
        return this.#decodes.size === 0 ? end() : Promise.allSettled(this.#decodes).then(end);
      },
      _speculativeEvaluate(tokens, metadata, options) {
        const {contextShiftOptions, tokenPredictor: _, ...rest} = options;
        const wantsMetadata = metadata.probabilities === true || metadata.confidence === true;
        return hooks.generate({...rest, contextShift: contextShiftOptions}, wantsMetadata, (changed) =>
          members._evaluate(tokens, metadata, {...changed, contextShiftOptions}),
        );
      },
      _resolveSamplerConfig: (options) => this.#config ?? this.#original._resolveSamplerConfig.call(members, options),
      _decodeTokens: (tokens, logits, priority, meter, shift, sample, afterBatch) =>
        hooks.decode({tokens, logits, priority, meter, shift, sample, afterBatch}),
      ...Object.fromEntries(WHOLE_CACHE.map((name) => [name, withoutDrafts(name)])),
    };
    const name = "stateCellsStartIndex";
    const get = () => Reflect.get(Object.getPrototypeOf(members), name, members) - this.tokensAhead;
    if (this.isRecurrent) Object.defineProperty(replacements, name, {get, configurable: true, enumerable: true});
    const undo = [replaceMembers(members, replacements), refuseDraftCheckpoints(this.sequence)];
    return () => undo.forEach((step) => step());
  }

  /** The host leaves this many tokens out of `contextTokens`, and empties the list when it erases them. */
  get hidden(): HiddenToken[] {
    return this.#members._loadedTokenPredictions;
  }

  /** The hidden tokens that have logits. */
  get drafted(): HiddenToken[] {
    return this.hidden.filter((token) => token !== FILLER);
  }

  /** Hides this many more of the cache's last tokens. */
  hide(count: number): void {
    for (let left = count; left > 0; left--) this.hidden.push(FILLER);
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

  /** Whether the host would take the checkpoints that fall due between the batches of a decode that starts now. */
  get checkpointsBetweenBatches(): boolean {
    const last = this.sequence.nextTokenIndex - 1;
    return last >= 0 && this.#members._checkpoints.getLastNamedCheckpointIndex(undefined) !== last;
  }

  decode({tokens, logits, priority, meter, shift, sample, afterBatch}: Decode): Promise<unknown[]> {
    if (this.#isEnding) return Promise.reject(new DisposedError());
    // A context shift runs the user's code, which may wait for `dispose`.
    const fits = this.#members._nextTokenIndex + tokens.length < this.sequence.contextSize;
    const done = this.#original._decodeTokens.call(
      this.#members,
      tokens,
      logits,
      priority,
      meter,
      shift,
      sample,
      afterBatch,
    );
    const forget = () => this.#decodes.delete(done);
    if (fits) this.#decodes.add(done);
    done.then(forget, forget);
    return done;
  }

  /** Gives what `choose` does, or else what the host's own `sample` does. Either way the options' functions run once. */
  sample(options: SequenceEvaluateOptions, choose: (config: SamplerConfig) => unknown, sample: () => unknown): unknown {
    this.#config = this.#original._resolveSamplerConfig.call(this.#members, options);
    try {
      return choose(this.#config) ?? sample();
    } finally {
      this.#config = undefined;
    }
  }

  /** Erases the hidden tokens. A sliding window can lose real ones with them. @param before Runs between batches. */
  async eraseHidden(before: () => void): Promise<void> {
    const start = this.sequence.nextTokenIndex;
    const options = {canResetTokenPredictor: false, canRemovePredictionTokens: true, skipLock: true};
    const ranges = [{start, end: start + this.hidden.length}];
    await this.batches.between(() => {
      before();
      return this.#original._eraseContextTokenRanges.call(this.#forDrafts, ranges, options);
    });
  }

  /** Has the sequence show these as its tokens while some of them are being evaluated again. */
  showing<T>(tokens: Token[], action: () => Promise<T>): Promise<T> {
    const shown = {
      get contextTokens() {
        return [...tokens];
      },
      nextTokenIndex: tokens.length,
    };
    const undo = replaceMembers(this.sequence, shown);
    return action().finally(undo);
  }

  /** Notes that the cache has gone back to this length, which is before the hidden tokens. Returns the real ones that it has lost. */
  noteLength(length: number): Token[] {
    const members = this.#members;
    const lost = members._contextTokens.slice(length, this.sequence.nextTokenIndex);
    members._contextTokens.length = members._nextTokenIndex = length;
    this.hidden.length = 0;
    return lost;
  }

  /** Notes that the empty cache has been given these tokens, and hides them. */
  noteRestored(tokens: Token[]): void {
    Object.assign(this.#members, {_contextTokens: tokens, _nextTokenIndex: tokens.length});
    this.hide(tokens.length);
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
 * The sequence as it takes a draft back, between batches. Its context is another object, whose lock is free, and it
 * evaluates nothing again by itself.
 */
function viewForDrafts(sequence: LlamaContextSequence): SequenceMembers {
  const own = new Map<PropertyKey, unknown>([
    ["_context", Object.create(sequence.context)],
    ["evaluateWithoutGeneratingNewTokens", () => {}],
  ]);
  return new Proxy(sequence as unknown as SequenceMembers, {
    get: (target, name) => own.get(name) ?? Reflect.get(target, name),
  });
}
