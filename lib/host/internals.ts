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

export interface Hooks {
  /** Wraps a generation, which is the host's plain loop. */
  generate(
    options: SequenceEvaluateOptions & {contextShift: ContextShiftOptions},
    plain: AsyncGenerator,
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
  _evaluate(tokens: Token[], metadata: unknown, options: LoopOptions): AsyncGenerator;
  _speculativeEvaluate(tokens: Token[], metadata: unknown, options: LoopOptions): AsyncGenerator;
  _decodeTokens(...parameters: DecodeArguments): Promise<unknown[]>;
  _eraseContextTokenRanges: Method;
  _takeNamedCheckpoint: Method;
  takeCheckpoint: Method;
  saveStateToFile: Method;
  loadStateFromFile: Method;
  _loadedTokenPredictions: HiddenToken[];
  _resetTokenPredictor: boolean;
  _validatedTokenPredictions: number;
  _refutedTokenPredictions: number;
  _usedTokenPredictions: number;
  _unusedTokenPredictions: number;
}

interface ContextMembers {
  _queuedDecodes: unknown[];
  _backendContextDisposeGuard: {createPreventDisposalHandle(): {dispose(): void}};
  _loraAdapters?: Set<unknown>;
}

interface GrammarFunctions {
  canBeNextTokenForGrammarEvaluationState(state: unknown, token: Token): boolean;
  acceptGrammarEvaluationStateToken(state: unknown, token: Token): void;
}

const CHECKPOINTING = ["_takeNamedCheckpoint", "takeCheckpoint"] as const;
const WHOLE_CACHE = ["_eraseContextTokenRanges", "saveStateToFile", "loadStateFromFile"] as const;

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
  const counters = [
    "_validatedTokenPredictions",
    "_refutedTokenPredictions",
    "_usedTokenPredictions",
    "_unusedTokenPredictions",
  ];
  return [
    ...lacking(sequence, "function", ["_evaluate", "_speculativeEvaluate", "_decodeTokens", ...WHOLE_CACHE]),
    ...lacking(sequence, "function", sequence.needsCheckpoints ? CHECKPOINTING : []),
    ...lacking(sequence, "object", ["_loadedTokenPredictions"]),
    ...lacking(sequence, "boolean", ["_resetTokenPredictor"]),
    ...lacking(sequence, "number", counters),
    ...lacking(sequence.context, "object", ["_queuedDecodes", "_backendContextDisposeGuard"]),
    ...missingForGrammars(sequence.model),
  ];
}

/** The inside of a sequence for which `missingInternals` is empty. Its methods bypass the hooks. */
export class SequenceInternals {
  readonly #members: SequenceMembers;
  readonly #context: ContextMembers;
  readonly #original: Pick<SequenceMembers, "_decodeTokens" | "_eraseContextTokenRanges" | "_takeNamedCheckpoint">;

  constructor(readonly sequence: LlamaContextSequence) {
    this.#members = sequence as unknown as SequenceMembers;
    this.#context = sequence.context as unknown as ContextMembers;
    const {_decodeTokens, _eraseContextTokenRanges, _takeNamedCheckpoint} = this.#members;
    this.#original = {_decodeTokens, _eraseContextTokenRanges, _takeNamedCheckpoint};
  }

  /** Changes this one sequence, never its prototype. */
  install(hooks: Hooks): void {
    const members = this.#members;
    members._speculativeEvaluate = (tokens, metadata, options) => {
      const {contextShiftOptions, tokenPredictor: _, ...rest} = options;
      return hooks.generate({...rest, contextShift: contextShiftOptions}, members._evaluate(tokens, metadata, options));
    };
    members._decodeTokens = (tokens, logits, priority, meter, shift, sample, afterBatch) =>
      hooks.decode({tokens, logits, priority, meter, shift, sample, afterBatch});
    for (const name of [...WHOLE_CACHE, ...(this.sequence.needsCheckpoints ? CHECKPOINTING : [])]) {
      const original = members[name];
      members[name] = (...parameters) => hooks.withoutDrafts(() => original.apply(members, parameters));
    }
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
      this.#members,
      [{start, end: start + this.hidden.length}],
      options,
    );
  }

  async takeCheckpoint(): Promise<void> {
    await this.#original._takeNamedCheckpoint.call(this.#members, "speculative", 1);
  }

  /** Keeps the context's memory from being freed under `action`. */
  async whileAlive<T>(action: () => T): Promise<Awaited<T>> {
    const handle = this.#context._backendContextDisposeGuard.createPreventDisposalHandle();
    try {
      return await action();
    } finally {
      handle.dispose();
    }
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

type NativeMethods = Record<"decodeBatch" | "dispose", () => unknown>;

/** The native objects behind a context. */
export interface NativeContext {
  context: object;
  model: object;
  /** Changes this one object, never its prototype. No batch of the context is running at either call. */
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

  const {decodeBatch, dispose} = context;
  const watch: NativeContext["watch"] = ({beforeBatch, afterFree}) => {
    const methods: NativeMethods = {
      decodeBatch: () => (beforeBatch(), decodeBatch.call(context)),
      dispose: () => Promise.resolve(dispose.call(context)).then(afterFree),
    };
    for (const [name, value] of Object.entries(methods))
      Object.defineProperty(context, name, {value, configurable: true, writable: true});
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
