// The inside of a context: its batches.

import {type Llama, type LlamaContext, LlamaContextSequence, type Token, TokenMeter} from "node-llama-cpp";
import {lacking} from "./lacking.js";
import type {ContextOptions, Loadable, ModelOptions, NativeModel} from "./natives.js";
import {wrap} from "./replace.js";

/** The host's `AddonContext`. A sequence is named by its lane. */
export interface NativeContext extends Loadable {
  initBatch(size: number): void;
  addToBatch(lane: number, position: number, tokens: Uint32Array, outputs: Uint32Array): unknown;
  decodeBatch(): unknown;
  sampleToken(...parameters: unknown[]): unknown;
  removeTokenCellsFromSequence(lane: number, start: number, end: number): boolean;
  getSequenceKvCacheMinPosition(lane: number): number;
  getSequenceKvCacheMaxPosition(lane: number): number;
  restoreCheckpoint(checkpoint: object, lastPosition: number, lane: number): Promise<boolean>;
  disposeSequence(lane: number): void;
  setLora?(): void;
  setLoras?(): void;
}

/** One sequence's tokens in a batch. */
export interface BatchPart {
  lane: number;
  /** The position of its first token in the sequence, and that token's index in the batch. */
  start: number;
  first: number;
  tokens: Uint32Array;
  /** Which of them have an output. */
  outputs: Uint32Array;
}

interface Bindings {
  AddonContext: new (model: NativeModel, options: ContextOptions) => NativeContext;
  AddonModel: new (path: string, options: ModelOptions) => NativeModel;
  AddonContextSequenceCheckpoint: new () => {init(context: NativeContext, lane: number): unknown; dispose(): void};
  AddonGrammarEvaluationState?: {prototype: unknown};
  AddonSampler: {
    canBeNextTokenForGrammarEvaluationState(state: unknown, token: Token): boolean;
    acceptGrammarEvaluationStateToken(state: unknown, token: Token): void;
  };
}

interface ContextMembers {
  _ctx: NativeContext;
  _decodeTokens(decode: object, sample: () => void): Promise<unknown>;
  _queuedDecodes: unknown[];
  _backendContextDisposeGuard: {createPreventDisposalHandle(): {dispose(): void}};
  _loraAdapters?: Set<unknown>;
  _swaFullCache?: boolean;
}

const membersOf = (context: LlamaContext) => context as unknown as ContextMembers;
export const nativeContextOf = (context: LlamaContext): NativeContext => membersOf(context)._ctx;
export const bindingsOf = ({llama}: {llama: Llama}): Bindings => (llama as unknown as {_bindings: Bindings})._bindings;

export function missingForBatches(context: LlamaContext): string[] {
  return [
    ...lacking(context, "object", ["_queuedDecodes", "_backendContextDisposeGuard"]),
    ...lacking(membersOf(context)._ctx, "function", ["initBatch", "addToBatch", "decodeBatch"]),
  ];
}

/** The batches of a context for which `missingForBatches` is empty. */
export class Batches {
  static readonly #all = new WeakMap<LlamaContext, Batches>();
  /** How many have started. */
  count = 0;
  /** Those of `before` run in turn ahead of each batch, and must not reject. A batch that Rust runs has no parts. */
  readonly before = new Set<(parts: BatchPart[]) => unknown>();
  readonly after = new Set<(parts: BatchPart[]) => void>();
  /** What they took ahead of the latest batch. */
  beforeMs = 0;
  readonly #context: LlamaContext;
  /** Actions that wait for a moment without a batch. They never reject. */
  readonly #waiting: ((isBatchWaiting: boolean) => Promise<void>)[] = [];

  private constructor(context: LlamaContext) {
    this.#context = context;
    let parts: BatchPart[] = [];
    wrap(nativeContextOf(context), "initBatch", (begin) => ((parts = []), begin()));
    wrap(nativeContextOf(context), "addToBatch", (add, parameters) => {
      const [lane, start, tokens, outputs] = parameters as Parameters<NativeContext["addToBatch"]>;
      const [indices, last] = [add(), parts.at(-1)];
      parts.push({lane, start, first: last ? last.first + last.tokens.length : 0, tokens, outputs});
      return indices;
    });
    wrap(nativeContextOf(context), "decodeBatch", async (decode) => {
      const own = parts;
      await this.#runWaiting(true);
      await this.#begin(own);
      const result = await decode();
      for (const listener of this.after) listener(own);
      return result;
    });
  }

  static of(context: LlamaContext): Batches {
    const found = this.#all.get(context) ?? new Batches(context);
    this.#all.set(context, found);
    return found;
  }

  /** The decodes of all sequences that wait for a batch. */
  get queuedDecodes(): number {
    return membersOf(this.#context)._queuedDecodes.length;
  }

  /**
   * Runs `action` while the context runs no batch and cannot be freed. The host keeps its lock for as long as any
   * sequence has work, so that is when the lock is free or just before the next batch, whichever comes first.
   */
  between<T>(action: (isBatchWaiting: boolean) => Promise<T>): Promise<T> {
    const guarded = async (isBatchWaiting: boolean) => {
      const letGo = keepAlive(this.#context);
      return action(isBatchWaiting).finally(letGo);
    };
    return new Promise((resolve, reject) => {
      this.#waiting.push((isBatchWaiting) => guarded(isBatchWaiting).then(resolve, reject));
      // The host does not export its lock. This method takes it, and then only calls `_takeCheckpoint`.
      const {_takeNamedCheckpoint: lock} = LlamaContextSequence.prototype as unknown as {
        _takeNamedCheckpoint(): Promise<void>;
      };
      const stand = {needsCheckpoints: true, _context: this.#context, _takeCheckpoint: () => this.#runWaiting(false)};
      lock.call(stand).then(() => reject(new Error("node-llama-cpp did not lend its lock")), reject);
    });
  }

  /** The same, for an action that uses the device. */
  inTurn<T>(action: (isBatchWaiting: boolean) => Promise<T>): Promise<T> {
    return this.between((isBatchWaiting) => {
      const isTurnNeeded = !isBatchWaiting && this.#context.model.llama.gpu === "vulkan";
      return isTurnNeeded ? inVulkanTurn(this.#context, () => action(false)) : action(isBatchWaiting);
    });
  }

  /** The same, for an action that runs batches of its own, and so replaces the logits. */
  alone<T>(action: (isBatchWaiting: boolean) => Promise<T>): Promise<T> {
    return this.inTurn((isBatchWaiting) => this.#begin([]).then(() => action(isBatchWaiting)));
  }

  async #begin(parts: BatchPart[]): Promise<void> {
    const start = performance.now();
    this.count++;
    for (const listener of this.before) await listener(parts);
    this.beforeMs = performance.now() - start;
  }

  async #runWaiting(isBatchWaiting: boolean): Promise<void> {
    while (this.#waiting.length > 0) await this.#waiting.shift()?.(isBatchWaiting);
  }
}

/**
 * On Vulkan, the host lets only one context of the process decode at a time, since more can crash it. It does not
 * export that lock either, so a stand-in for the context has it run one batch, which is `action`.
 */
async function inVulkanTurn<T>(context: LlamaContext, action: () => Promise<T>): Promise<T> {
  let result!: T;
  const stand: ContextMembers = Object.assign(Object.create(context), {
    _ctx: {initBatch() {}, addToBatch: () => [], decodeBatch: async () => (result = await action())},
    _queuedDecodes: [],
    _queuedDecodeSequenceIds: new Set(),
    _totalSequences: 1,
    _batchingOptions: {itemPrioritizationStrategy: "firstInFirstOut", dispatchSchedule() {}},
    _batchDispatchPending: false,
    _dispatchDecodeScheduled: false,
    _threadSplitterConsumer: undefined,
    _reserveThreads() {},
  });
  await stand._decodeTokens(
    {tokens: [0], logits: [], firstTokenSequenceIndex: 0, tokenMeter: new TokenMeter()},
    () => {},
  );
  return result;
}

/** Its memory is not freed until the result is called. Throws if it is being freed already. */
export function keepAlive(context: LlamaContext): () => void {
  const handle = membersOf(context)._backendContextDisposeGuard.createPreventDisposalHandle();
  return () => handle.dispose();
}

/** The context inside an embedding or a ranking context. Nothing for any other value. */
export function innerContextOf(owner: object): LlamaContext | undefined {
  const isKnown = "getEmbeddingFor" in owner || "rankAll" in owner;
  return isKnown ? (owner as {_llamaContext?: LlamaContext})._llamaContext : undefined;
}

const loraChanges = new WeakMap<LlamaContext, {count: number}>();

/** How often its adapters have changed since this was first asked. */
export function loraChangesOf(context: LlamaContext): number {
  const [known, changes] = [loraChanges.get(context), {count: 0}];
  if (known) return known.count;
  loraChanges.set(context, changes);
  const cache = nativeContextOf(context);
  for (const name of ["setLora", "setLoras"] as const)
    if (cache[name]) wrap(cache, name, (set) => (changes.count++, set()));
  return 0;
}

/** Whether these options of `createContext` are those of an embedding or a ranking context. */
export function isEmbeddingOptions(options: object): boolean {
  return (options as {_embeddings?: boolean})._embeddings === true;
}

export function hasFullWindowCache(context: LlamaContext): boolean {
  return membersOf(context)._swaFullCache === true;
}

export function mayHaveLora(context: LlamaContext): boolean {
  return membersOf(context)._loraAdapters?.size !== 0;
}
