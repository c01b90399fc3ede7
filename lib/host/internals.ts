// The one door to node-llama-cpp's internals: no other file names a member with an underscore.
// docs/host-internals.md says why each is needed.

import type {
  ContextShiftOptions,
  LlamaContext,
  LlamaContextSequence,
  LlamaGrammarEvaluationState,
  LlamaModel,
  SequenceEvaluateOptions,
  Token,
  TokenBias,
  TokenMeter,
} from "node-llama-cpp";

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

interface ContextMembers {
  _ctx: NativeMethods;
  _queuedDecodes: unknown[];
  _backendContextDisposeGuard: {createPreventDisposalHandle(): {dispose(): void}};
  _loraAdapters?: Set<unknown>;
}

interface GrammarFunctions {
  canBeNextTokenForGrammarEvaluationState(state: unknown, token: Token): boolean;
  acceptGrammarEvaluationStateToken(state: unknown, token: Token): void;
}

type NativeMethods = Record<"decodeBatch" | "dispose", () => unknown>;

const WHOLE_CACHE = [
  "_eraseContextTokenRanges",
  "_takeNamedCheckpoint",
  "takeCheckpoint",
  "adaptStateToTokens",
  "evaluateWithoutGeneratingNewTokens",
  "saveStateToFile",
  "loadStateFromFile",
] as const;

/** Changes this one object, never its prototype. */
function wrap(owner: NativeMethods, name: keyof NativeMethods, around: (call: () => unknown) => unknown): void {
  const method = owner[name];
  const value = () => around(() => method.call(owner));
  Object.defineProperty(owner, name, {value, configurable: true, writable: true});
}

const batchCounters = new WeakMap<NativeMethods, {count: number}>();

function batchCounterOf(context: NativeMethods): {count: number} {
  const counter = batchCounters.get(context) ?? {count: 0};
  if (!batchCounters.has(context)) wrap(context, "decodeBatch", (decode) => (counter.count++, decode()));
  batchCounters.set(context, counter);
  return counter;
}

function lacking(owner: unknown, type: string, names: readonly string[]): string[] {
  return names.filter((name) => typeof (owner as Record<string, unknown> | undefined)?.[name] !== type);
}

function grammarFunctions(model: LlamaModel): GrammarFunctions {
  return (model.llama as unknown as {_bindings?: {AddonSampler: GrammarFunctions}})._bindings
    ?.AddonSampler as GrammarFunctions;
}

function missingForGrammars(model: LlamaModel): string[] {
  const names = ["canBeNextTokenForGrammarEvaluationState", "acceptGrammarEvaluationStateToken"];
  return lacking(grammarFunctions(model), "function", names);
}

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
    ...lacking((sequence.context as unknown as ContextMembers)._ctx, "function", ["decodeBatch"]),
    ...lacking(sequence, "boolean", ["_resetTokenPredictor"]),
    ...lacking(sequence, "number", counters),
    ...lacking(sequence.context, "object", ["_queuedDecodes", "_backendContextDisposeGuard"]),
    ...missingForGrammars(sequence.model),
  ];
}

/** The inside of a sequence for which `missingInternals` is empty. Its methods bypass the hooks. */
export class SequenceInternals {
  /** How many more tokens the cache holds than it would in plain decoding. */
  tokensAhead = 0;
  readonly #batches: {count: number};
  /** The sequence as it takes a draft back. A recurrent state gets a checkpoint of its own, which no other call sees. */
  readonly #forDrafts: SequenceMembers;
  readonly #members: SequenceMembers;
  readonly #context: ContextMembers;
  readonly #original: Pick<SequenceMembers, "_decodeTokens" | "_eraseContextTokenRanges" | "_takeNamedCheckpoint">;

  constructor(readonly sequence: LlamaContextSequence) {
    this.#members = sequence as unknown as SequenceMembers;
    this.#context = sequence.context as unknown as ContextMembers;
    const {_decodeTokens, _eraseContextTokenRanges, _takeNamedCheckpoint} = this.#members;
    this.#original = {_decodeTokens, _eraseContextTokenRanges, _takeNamedCheckpoint};
    this.#batches = batchCounterOf(this.#context._ctx);
    this.#forDrafts = this.isRecurrent ? withOwnCheckpoints(sequence) : this.#members;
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

  /** The decodes of all sequences of the context that wait for a batch. */
  get queuedDecodes(): number {
    return this.#context._queuedDecodes.length;
  }

  /** The batches that the context has started. */
  get batchCount(): number {
    return this.#batches.count;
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
    await this.#original._eraseContextTokenRanges.call(
      this.#forDrafts,
      [{start, end: start + this.hidden.length}],
      options,
    );
  }

  /** Lets `eraseHidden` take a recurrent state back to where it is now. */
  async takeCheckpoint(): Promise<void> {
    if (!this.isRecurrent) return;
    this.#forDrafts._checkpoints.clearAllCheckpoints();
    await this.#original._takeNamedCheckpoint.call(this.#forDrafts, "speculative", 1);
  }

  /** Runs `action` while the context starts no batch and cannot be freed. */
  async betweenBatches<T>(action: () => Promise<T>): Promise<T | undefined> {
    let result: T | undefined;
    const locked = async () => {
      const handle = this.#context._backendContextDisposeGuard.createPreventDisposalHandle();
      result = await action().finally(() => handle.dispose());
    };
    // The host does not export its lock. This method takes it, and then only calls `_takeCheckpoint`.
    const stand = {needsCheckpoints: true, _context: this.#context, _takeCheckpoint: locked};
    await this.#original._takeNamedCheckpoint.call(stand);
    return result;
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

function withOwnCheckpoints(sequence: LlamaContextSequence): SequenceMembers {
  const members = sequence as unknown as SequenceMembers;
  const checkpoints = new (members._checkpoints.constructor as new () => Checkpoints)();
  sequence.onDispose.createOnceListener(() => checkpoints.clearAllCheckpoints());
  const own: Record<PropertyKey, unknown> = {__proto__: null, _checkpoints: checkpoints, _checkpointOptions: {}};
  return new Proxy(members, {get: (target, name) => own[name] ?? Reflect.get(target, name)});
}

/** The native objects behind a context. */
export interface NativeContext {
  context: object;
  model: object;
  /** No batch of the context is running at either call. */
  watch(listeners: {beforeBatch(): void; afterFree(): void}): void;
}

/** Absent if they are not of the host's own classes, or may be freed. */
export function nativeContextOf(owner: LlamaContext): NativeContext | undefined {
  const {_ctx: context} = owner as unknown as {_ctx?: NativeMethods};
  const {_model: model} = owner.model as unknown as {_model?: object};
  const {_bindings: classes} = owner.model.llama as unknown as {_bindings?: Record<string, {prototype: unknown}>};
  const isOf = (name: string, value: unknown) => Object.getPrototypeOf(value ?? {}) === classes?.[name]?.prototype;
  if (owner.disposed || !context || !model || !isOf("AddonContext", context) || !isOf("AddonModel", model)) return;
  if (lacking(context, "function", ["decodeBatch", "dispose"]).length > 0) return;

  const watch: NativeContext["watch"] = ({beforeBatch, afterFree}) => {
    wrap(context, "decodeBatch", (decode) => (beforeBatch(), decode()));
    wrap(context, "dispose", (dispose) => Promise.resolve(dispose()).then(afterFree));
  };
  return {context, model, watch};
}

export function canTestGrammars(model: LlamaModel): boolean {
  return missingForGrammars(model).length === 0;
}

function nativeState(state: LlamaGrammarEvaluationState): unknown {
  return (state as unknown as {_state: unknown})._state;
}

/** `token` must be in the model's vocabulary, or the process ends. */
export function grammarAllows(model: LlamaModel, state: LlamaGrammarEvaluationState, token: Token): boolean {
  return grammarFunctions(model).canBeNextTokenForGrammarEvaluationState(nativeState(state), token);
}

/** `token` must be allowed and no end token, or the process ends. */
export function grammarAccept(model: LlamaModel, state: LlamaGrammarEvaluationState, token: Token): void {
  grammarFunctions(model).acceptGrammarEvaluationStateToken(nativeState(state), token);
}

export function biasesOf(tokenBias: TokenBias): [Token, number][] {
  return [...((tokenBias as unknown as {_biases?: Map<Token, number>})._biases ?? [])];
}

/** The public path may be relative to a folder that the process has left. */
export function modelFile(model: LlamaModel): string | undefined {
  return (model as unknown as {_modelPath?: string})._modelPath;
}

export function mayHaveLora(context: LlamaContext): boolean {
  return (context as unknown as ContextMembers)._loraAdapters?.size !== 0;
}
