import {type Token, TokenMeter} from "node-llama-cpp";
import {atEndOf} from "../host/disposal.js";
import {Door} from "../host/door.js";
import {type Decode, type SequenceInternals, tokenOf} from "../host/internals/sequence.js";
import type {Batch} from "./batch.js";
import type {LoopLink} from "./link.js";
import {Passes, type Share} from "./passes.js";
import {Rollback} from "./rollback.js";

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
  /** Only for a recurrent target. */
  readonly #rollback: Rollback | undefined;
  readonly #free: (() => void) | undefined;
  #pauses = 0;

  constructor(host: SequenceInternals, link: LoopLink, onRefuted: () => void) {
    this.#host = host;
    this.#link = link;
    this.#onRefuted = onRefuted;
    if (!host.isRecurrent) return;
    const {checkpoint} = (this.#rollback = new Rollback(host.sequence, {
      onCheckpoint: (ms) => link.client?.engine.checkpointed(ms),
      onGoneBack: () => (host.tokensAhead = 0),
    }));
    this.#free = atEndOf(host.sequence, () => checkpoint.dispose());
  }

  /** The real tokens that will have to be evaluated again, for the sake of a draft that has been left in the cache. */
  get owed(): number {
    const rollback = this.#host.hidden.length > 0 ? this.#rollback : undefined;
    return rollback?.hasSnapshots === false ? this.#host.sequence.nextTokenIndex - rollback.checkpoint.length : 0;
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
   * Decodes the request's tokens with the draft after it, filled up to `padded`. The context must have room.
   *
   * Tokens that are `owed` go first in this batch, and their checkpoint then serves this draft too.
   */
  start(request: Decode, share: Share): Promise<unknown[]> {
    const {draft, padded, keepsShape, batch} = share;
    const carries = this.owed > 0 && !this.#work && this.#pauses === 0;
    if (!this.#isClean && !carries) return this.settle().then(() => this.start(request, share));
    const [host, size] = [this.#host, 1 + Math.max(draft.length, carries ? 0 : padded)];
    if ((size === 1 && !carries) || this.#pauses > 0)
      return host.decode({...request, meter: batch.begin(request.tokens.length, request.meter)});

    const verify = async (carried: Token[], start: number) => {
      const real = [...carried, ...request.tokens, ...draft];
      const first = carried.length + request.tokens.length - 1;
      request.meter.useTokens(request.tokens.length - 1, "input");
      this.#open = {request, batch};
      const decode = () =>
        host.decode({
          ...request,
          tokens: Array.from({length: first + size}, (_, index) => (real[index] ?? real[0]) as Token),
          logits: Array.from(
            {length: keepsShape ? first + size : real.length},
            (_, index) => index >= first || undefined,
          ),
          meter: batch.begin(first + size),
          sample: (logitIndex, position) =>
            position > first ? logitIndex : this.#sample(request, logitIndex, size - 1),
          afterBatch: undefined,
        });
      const extent = {start, size: first + size, real: first + 1, keepsCheckpoint: carries};
      const results = await (this.#rollback?.around(extent, decode) ?? decode());
      host.hidden.push(...draft.map((token, index) => ({token, logitIndex: results[first + 1 + index] as number})));
      host.hide(first + size - real.length);
      return Object.assign([], {[request.tokens.length - 1]: this.#judge(results[first])[0]});
    };
    return this.exclusively(() => (carries ? this.#goBack(verify, true) : verify([], host.sequence.nextTokenIndex)));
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
        this.#rollback?.accept();
        this.#host.countUsed();
        return this.#judge(sampled);
      }),
    );
  }

  /** Takes what is left of the draft out of the cache. */
  async settle(): Promise<void> {
    while (!this.#isClean) await (this.#work ?? this.exclusively(() => this.#rollBack()));
  }

  /** Gives up what is left of the draft. If real tokens would go with it, it stays in the cache for `start`. */
  async leaveDraft(): Promise<void> {
    while (this.#work) await this.#work;
    if (this.owed === 0) return this.settle();
    this.#open = undefined;
    if (this.#refuted) await this.exclusively(() => this.#host.batches.between(async () => this.#readCandidates()));
  }

  /** Lets the cache hold no draft ever again. */
  async retire(): Promise<void> {
    this.#pauses++;
    await this.settle();
    this.#free?.();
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
    const again = {logits: [], priority: undefined, meter: new TokenMeter(), shift: {}, sample() {}};
    const evaluate = async (tokens: Token[]) => {
      if (tokens.length === 0) return;
      Passes.of(sequence.context).count++;
      await this.#host.decode({...again, tokens});
    };
    try {
      await this.#goBack(evaluate, false);
    } catch (error) {
      if (!sequence.disposed && !sequence.context.disposed) throw error;
      this.#host.hidden.length = 0;
    }
  }

  /**
   * Erases the hidden tokens, and has `evaluate` make up for the real ones that go with them, from the position `start`.
   * @param carries Whether that is the next pass, and not one of their own.
   */
  async #goBack<T>(evaluate: (lost: Token[], start: number) => Promise<T>, carries: boolean): Promise<T> {
    const [host, begun, isFree] = [this.#host, performance.now(), this.#rollback?.hasSnapshots];
    this.#open = undefined;
    const lost = await this.#erase();
    host.tokensAhead = 0;
    const [start, erased] = [host.sequence.nextTokenIndex, performance.now()];
    const again = () => evaluate(lost, start);
    const result = await (lost.length > 0 ? host.showing([...host.sequence.contextTokens, ...lost], again) : again());
    if (host.sequence.needsCheckpoints && !isFree)
      this.#link.client?.engine.rolledBack((carries ? erased : performance.now()) - begun, carries ? lost.length : 0);
    return result;
  }

  /** Returns the real tokens that have gone with the hidden ones. */
  async #erase(): Promise<Token[]> {
    const [host, rollback] = [this.#host, this.#rollback];
    if (rollback) {
      return host.batches.inTurn(async () => {
        if (host.sequence.disposed) throw new Error("The sequence is disposed.");
        this.#readCandidates();
        return host.noteLength(await rollback.goBack());
      });
    }
    const kept = host.sequence.needsCheckpoints ? host.sequence.contextTokens : [];
    await host.eraseHidden(() => this.#readCandidates());
    return kept.slice(host.sequence.nextTokenIndex);
  }

  #readCandidates(): void {
    const [batch, door] = [this.#refuted, Door.of(this.#host.sequence.context)];
    this.#refuted = undefined;
    if (!batch?.isIntact || !this.#link.client || !this.#link.generation || this.#pauses > 0) return;
    const ranked = this.#host.drafted.slice(0, CANDIDATES).flatMap(({token, logitIndex}) => {
      const top = door.topToken(logitIndex);
      return top ? [[token, ...top] as [number, number, number]] : [];
    });
    this.#link.client.sequence.hearCandidates(ranked);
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
