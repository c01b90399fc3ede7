import {type Token, TokenMeter} from "node-llama-cpp";
import {Door} from "../host/door.js";
import {type Decode, type SequenceInternals, tokenOf} from "../host/internals/sequence.js";
import type {Batch} from "./batch.js";
import type {LoopLink} from "./link.js";
import type {Share} from "./passes.js";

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
  #checkpointLength = 0;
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

  /**
   * Decodes the request's one token with the draft after it, filled up to `padded`. The context must have room.
   *
   * A recurrent state goes back only to its checkpoint, and the real tokens after that must be evaluated again. If a
   * refuted draft has been left in the cache and those are at most `spare`, they go in this batch, and the checkpoint stays.
   */
  start(request: Decode, share: Share): Promise<unknown[]> {
    const {draft, padded, keepsShape, spare, batch} = share;
    const [host, size] = [this.#host, 1 + Math.max(draft.length, padded)];
    const carries = !this.#isClean && !this.#work && host.sequence.nextTokenIndex - this.#checkpointLength <= spare;
    if (!this.#isClean && (!carries || this.#pauses > 0)) return this.settle().then(() => this.start(request, share));
    if ((size === 1 && !carries) || this.#pauses > 0)
      return host.decode({...request, meter: batch.begin(1, request.meter)});

    const verify = async (carried: Token[]) => {
      const real = [...carried, ...request.tokens, ...draft];
      const first = carried.length;
      this.#open = {request, batch};
      const results = await host.decode({
        ...request,
        tokens: Array.from({length: first + size}, (_, index) => (real[index] ?? real[0]) as Token),
        logits: Array.from(
          {length: keepsShape ? first + size : real.length},
          (_, index) => index >= first || undefined,
        ),
        meter: batch.begin(first + size),
        sample: (logitIndex, position) => (position > first ? logitIndex : this.#sample(request, logitIndex, size - 1)),
        afterBatch: undefined,
      });
      host.hidden.push(...draft.map((token, index) => ({token, logitIndex: results[first + 1 + index] as number})));
      host.hide(first + size - real.length);
      return this.#judge(results[first]);
    };
    return this.exclusively(async () => {
      if (carries) return this.#goBack(verify);
      if (host.isRecurrent) await this.#takeCheckpoint();
      return verify([]);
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

  /** Gives up what is left of the draft, but leaves it in the cache for `start`. */
  async leaveDraft(): Promise<void> {
    while (this.#work) await this.#work;
    this.#open = undefined;
    if (this.#refuted) await this.exclusively(() => this.#host.batches.between(async () => this.#readCandidates()));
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

  async #takeCheckpoint(): Promise<void> {
    const start = performance.now();
    this.#checkpointLength = this.#host.sequence.nextTokenIndex;
    await this.#host.takeCheckpoint();
    this.#link.drafter?.engine.checkpointed(performance.now() - start);
  }

  async #rollBack(): Promise<void> {
    const {sequence} = this.#host;
    const again = {logits: [], priority: undefined, meter: new TokenMeter(), shift: {}, sample() {}};
    try {
      await this.#goBack(async (tokens) => (tokens.length > 0 ? this.#host.decode({...again, tokens}) : []), true);
    } catch (error) {
      if (!sequence.disposed && !sequence.context.disposed) throw error;
      this.#host.hidden.length = 0;
    }
  }

  /**
   * Erases the hidden tokens, and has `evaluate` make up for the real ones that go with them.
   * @param isOnlyRollback Whether its time is part of what going back costs.
   */
  async #goBack<T>(evaluate: (lost: Token[]) => Promise<T>, isOnlyRollback = false): Promise<T> {
    const [host, start] = [this.#host, performance.now()];
    const kept = host.sequence.needsCheckpoints ? host.sequence.contextTokens : undefined;
    this.#open = undefined;
    await host.eraseHidden(() => this.#readCandidates());
    host.tokensAhead = 0;
    if (!kept) return evaluate([]);
    const [lost, restored] = [kept.slice(host.sequence.nextTokenIndex), performance.now()];
    const result = await host.showing(kept, () => evaluate(lost));
    this.#link.drafter?.engine.rolledBack((isOnlyRollback ? performance.now() : restored) - start);
    return result;
  }

  #readCandidates(): void {
    const [batch, door] = [this.#refuted, Door.of(this.#host.sequence.context)];
    this.#refuted = undefined;
    if (!batch?.isIntact || !this.#link.drafter || !this.#link.generation || this.#pauses > 0) return;
    const ranked = this.#host.drafted.slice(0, CANDIDATES).flatMap(({token, logitIndex}) => {
      const top = door.topToken(logitIndex);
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
