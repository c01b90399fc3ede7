// The inside of a context: its batches.

import {type LlamaContext, LlamaContextSequence, type LlamaModel, type Token, TokenMeter} from "node-llama-cpp";
import {lacking} from "./lacking.js";
import {wrap} from "./replace.js";

/** The host's `AddonContext`. A sequence is named by its lane. */
export interface NativeContext {
  initBatch(size: number): void;
  addToBatch(lane: number, position: number, tokens: Uint32Array, outputs: Uint32Array): unknown;
  decodeBatch(): unknown;
  sampleToken(...parameters: unknown[]): unknown;
  removeTokenCellsFromSequence(lane: number, start: number, end: number): boolean;
  getSequenceKvCacheMinPosition(lane: number): number;
  getSequenceKvCacheMaxPosition(lane: number): number;
  restoreCheckpoint(checkpoint: object, lastPosition: number, lane: number): Promise<boolean>;
  disposeSequence(lane: number): void;
  dispose(): unknown;
}

interface Bindings {
  AddonContext: {prototype: unknown};
  AddonModel: {prototype: unknown};
  AddonContextSequenceCheckpoint: new () => {init(context: NativeContext, lane: number): unknown; dispose(): void};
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
}

const membersOf = (context: LlamaContext) => context as unknown as ContextMembers;
export const nativeContextOf = (context: LlamaContext): NativeContext => membersOf(context)._ctx;
export const bindingsOf = ({llama}: LlamaModel): Bindings => (llama as unknown as {_bindings: Bindings})._bindings;

export function missingForBatches(context: LlamaContext): string[] {
  return [
    ...lacking(context, "object", ["_queuedDecodes", "_backendContextDisposeGuard"]),
    ...lacking(membersOf(context)._ctx, "function", ["decodeBatch"]),
  ];
}

/** The batches of a context for which `missingForBatches` is empty. */
export class Batches {
  static readonly #all = new WeakMap<LlamaContext, Batches>();
  /** How many have started. */
  count = 0;
  readonly #context: LlamaContext;
  /** Actions that wait for a moment without a batch. They never reject. */
  readonly #waiting: ((isBatchWaiting: boolean) => Promise<void>)[] = [];

  private constructor(context: LlamaContext) {
    this.#context = context;
    wrap(nativeContextOf(context), "decodeBatch", async (decode) => {
      await this.#runWaiting(true);
      this.count++;
      return decode();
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
      const handle = membersOf(this.#context)._backendContextDisposeGuard.createPreventDisposalHandle();
      return action(isBatchWaiting).finally(() => handle.dispose());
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

  /** The same, for an action that runs batches of its own, and so replaces the logits. */
  alone<T>(action: (isBatchWaiting: boolean) => Promise<T>): Promise<T> {
    return this.between(async (isBatchWaiting) => {
      this.count++;
      const isTurnNeeded = !isBatchWaiting && this.#context.model.llama.gpu === "vulkan";
      return isTurnNeeded ? inVulkanTurn(this.#context, () => action(false)) : action(isBatchWaiting);
    });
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

export function mayHaveLora(context: LlamaContext): boolean {
  return membersOf(context)._loraAdapters?.size !== 0;
}
