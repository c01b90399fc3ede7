import {type Token, TokenMeter} from "node-llama-cpp";
import {type Decode, type SequenceInternals, tokenOf} from "../host/internals/sequence.js";
import {ContextKernels} from "../host/kernels.js";
import type {Batch} from "./batch.js";
import type {LoopLink} from "./link.js";

/** The refuted tokens after which the target's own top token is read. Later ones are seldom of use. */
const CANDIDATES = 3;

/**
 * Keeps a draft in the target's cache, behind the host's back.
 *
 * The host asks to decode `a`. With the draft `b c`, one batch evaluates `a b c`, but only `a` is sampled.
 * If the host next asks to decode `b`, its logits are already there. So each token is sampled by the host's
 * own code, in order and at the moment when plain decoding would: seeds, penalties and grammars cannot tell.
 */
export class Verifier {
  readonly #host: SequenceInternals;
  readonly #link: LoopLink;
  readonly #onRefuted: () => void;
  /** The decode that brought the hidden tokens, until they are used up or refuted. */
  #open: {request: Decode; batch: Batch} | undefined;
  /** Work that must end before the cache is touched. It never rejects, and calls no hook. */
  #work: Promise<void> | undefined;
  /** A batch whose draft has been refuted, until that is erased. */
  #refuted: Batch | undefined;
  #pauses = 0;

  constructor(host: SequenceInternals, link: LoopLink, onRefuted: () => void) {
    this.#host = host;
    this.#link = link;
    this.#onRefuted = onRefuted;
  }

  get #isClean(): boolean {
    return !this.#work && this.#host.hidden.length === 0;
  }

  /** Whether the request is for the next token of the draft. */
  expects({tokens, shift}: Decode): boolean {
    if (this.#work || this.#open?.request.shift !== shift) return false;
    return tokens.length === 1 && tokens[0] === this.#host.hidden[0]?.token;
  }

  /** Decodes the request's one token with the draft after it, filled up to `padded`. The context must have room. */
  start(request: Decode, draft: Token[], padded: number, batch: Batch): Promise<unknown[]> {
    const size = 1 + Math.max(draft.length, padded);
    if (size === 1 || this.#pauses > 0 || !this.#isClean)
      return this.#host.decode({...request, meter: batch.begin(1, request.meter)});
    return this.exclusively(async () => {
      if (this.#host.isRecurrent) {
        const start = performance.now();
        await this.#host.takeCheckpoint();
        this.#link.drafter?.engine.checkpointed(performance.now() - start);
      }
      const real = [...request.tokens, ...draft];
      this.#open = {request, batch};
      const [sampled, ...logitIndexes] = await this.#host.decode({
        ...request,
        tokens: Array.from({length: size}, (_, index) => (real[index] ?? real[0]) as Token),
        logits: real.map(() => true),
        meter: batch.begin(size),
        sample: (logitIndex, position) => (position > 0 ? logitIndex : this.#sample(request, logitIndex, size - 1)),
        afterBatch: undefined,
      });
      this.#host.hidden.push(...draft.map((token, index) => ({token, logitIndex: logitIndexes[index] as number})));
      this.#host.hide(size - real.length);
      return this.#judge(sampled);
    });
  }

  /** Answers a request that it `expects`, unless another sequence's batch has replaced the logits. */
  async continue(request: Decode): Promise<unknown[] | undefined> {
    const isIntact = () => this.#open?.batch.isIntact;
    if (!isIntact()) return undefined;
    return this.exclusively(() =>
      this.#host.batches.between(async () => {
        if (!isIntact()) return undefined;
        // As in plain decoding, the token joins `contextTokens` only after the caller's functions have run.
        const {hidden} = this.#host;
        const sampled = await this.#sample(request, hidden[0]?.logitIndex as number, hidden.length - 1);
        hidden.shift();
        this.#host.countUsed();
        return this.#judge(sampled);
      }),
    );
  }

  /** Takes what is left of the draft out of the cache. */
  async settle(): Promise<void> {
    while (!this.#isClean) await (this.#work ?? this.exclusively(() => this.#rollBack()));
  }

  /** Lets the cache hold no draft ever again. */
  retire(): Promise<void> {
    this.#pauses++;
    return this.settle();
  }

  /** Runs `action` with the cache holding just `contextTokens`. */
  async withoutDrafts<T>(action: () => Promise<T>): Promise<T> {
    this.#pauses++;
    try {
      if (!this.#isClean) await this.settle();
      return await action();
    } finally {
      this.#pauses--;
    }
  }

  #sample({meter, sample}: Decode, logitIndex: number, tokensAhead: number): unknown {
    meter.useTokens(1, "output");
    this.#host.tokensAhead = tokensAhead;
    return sample(logitIndex, 0);
  }

  #judge(sampled: unknown): unknown[] {
    const {hidden} = this.#host;
    if (hidden.length > 0 && hidden[0]?.token === tokenOf(sampled)) {
      this.#host.countValidated();
      return [sampled];
    }
    const batch = this.#open?.batch;
    this.#open = undefined;
    if (this.#host.drafted.length > 0) {
      this.#refuted = batch;
      this.#host.countRefuted(this.#host.drafted.length);
      this.#onRefuted();
    }
    return [sampled];
  }

  async #rollBack(): Promise<void> {
    const {sequence} = this.#host;
    const start = performance.now();
    this.#open = undefined;
    const kept = sequence.needsCheckpoints ? sequence.contextTokens : [];
    try {
      await this.#host.eraseHidden(() => this.#readCandidates());
    } catch (error) {
      if (!sequence.disposed && !sequence.context.disposed) throw error;
      this.#host.hidden.length = 0;
      return;
    }
    this.#host.tokensAhead = 0;
    const tokens = kept.slice(sequence.nextTokenIndex);
    if (tokens.length > 0)
      await this.#host.decode({
        tokens,
        logits: [],
        priority: undefined,
        meter: new TokenMeter(),
        shift: {},
        sample() {},
      });
    if (sequence.needsCheckpoints) this.#link.drafter?.engine.rolledBack(performance.now() - start);
  }

  #readCandidates(): void {
    const [batch, kernels] = [this.#refuted, ContextKernels.of(this.#host.sequence.context)];
    this.#refuted = undefined;
    if (!batch?.isIntact || !this.#link.drafter || !this.#link.generation || this.#pauses > 0) return;
    const ranked = this.#host.drafted.slice(0, CANDIDATES).flatMap(({token, logitIndex}) => {
      const top = kernels.topToken(logitIndex);
      return top ? [[token, ...top] as [number, number, number]] : [];
    });
    this.#link.drafter.sequence.hearCandidates(ranked);
  }

  /** Lets nothing else touch the cache until `action` has ended. */
  exclusively<T>(action: () => Promise<T>): Promise<T> {
    const result = action();
    const end = () => void (this.#work = undefined);
    this.#work = result.then(end, () => {
      this.#open = undefined;
      end();
    });
    return result;
  }
}
