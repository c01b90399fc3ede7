import {type Token, TokenMeter} from "node-llama-cpp";
import type {Decode, Sampled, SequenceInternals} from "../host/internals.js";
import type {Batch} from "./batch.js";
import type {LoopLink} from "./link.js";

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
  #pauses = 0;

  constructor(host: SequenceInternals, link: LoopLink, onRefuted: () => void) {
    this.#host = host;
    this.#link = link;
    this.#onRefuted = onRefuted;
  }

  /** Whether a draft may go into the cache now. */
  get isReady(): boolean {
    return this.#pauses === 0 && this.#isClean;
  }

  get #isClean(): boolean {
    return !this.#work && this.#host.hidden.length === 0;
  }

  /** Whether the request is for the next token of the draft, and if so, whether its logits are still there. */
  lookUp({tokens, shift}: Decode): "ready" | "lost" | undefined {
    if (this.#work || this.#open?.request.shift !== shift) return undefined;
    if (tokens.length !== 1 || tokens[0] !== this.#host.hidden[0]?.token) return undefined;
    return this.#open.batch.isIntact ? "ready" : "lost";
  }

  /** Decodes the request's one token with the draft after it, for which the context must have room. */
  start(request: Decode, draft: Token[], batch: Batch): Promise<unknown> {
    return this.#exclusively(async () => {
      const tokens = [...request.tokens, ...draft];
      this.#open = {request, batch};
      const [sampled, ...logitIndexes] = await this.#host.decode({
        ...request,
        tokens,
        logits: tokens.map(() => true),
        meter: batch,
        sample: (logitIndex, position) => (position === 0 ? request.sample(logitIndex, 0) : logitIndex),
        afterBatch: () => batch.hold(),
      });
      this.#host.hidden.push(...draft.map((token, index) => ({token, logitIndex: logitIndexes[index] as number})));
      return this.#judge(sampled, request);
    });
  }

  /** Answers a request that `lookUp` found ready. */
  continue(request: Decode): Promise<unknown> {
    return this.#exclusively(async () => {
      this.#open?.batch.wake();
      const logitIndex = this.#host.hidden.shift()?.logitIndex as number;
      this.#host.countUsed();
      return this.#judge(await this.#host.whileAlive(() => request.sample(logitIndex, 0)), request);
    });
  }

  /** Takes what is left of the draft out of the cache. */
  async settle(): Promise<void> {
    while (!this.#isClean) await (this.#work ?? this.#exclusively(() => this.#rollBack()));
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

  #judge(sampled: unknown, {meter}: Decode): unknown {
    meter.useTokens(1, "output");
    const result = sampled as Sampled;
    const {hidden} = this.#host;
    if (hidden.length > 0 && hidden[0]?.token === (Array.isArray(result) ? result[0] : result)) {
      this.#host.countValidated();
      this.#open?.batch.rest();
      return sampled;
    }
    this.#close();
    if (hidden.length > 0) {
      this.#host.countRefuted(hidden.length);
      this.#onRefuted();
    }
    return sampled;
  }

  #close(): void {
    this.#open?.batch.release();
    this.#open = undefined;
  }

  async #rollBack(): Promise<void> {
    const {sequence} = this.#host;
    const start = performance.now();
    this.#close();
    if (sequence.disposed || sequence.context.disposed) {
      this.#host.hidden.length = 0;
      return;
    }
    const kept = sequence.needsCheckpoints ? sequence.contextTokens : [];
    await this.#host.eraseHidden();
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
    this.#link.observer?.rolledBack(performance.now() - start);
  }

  #exclusively<T>(action: () => Promise<T>): Promise<T> {
    const result = action();
    const end = () => void (this.#work = undefined);
    this.#work = result.then(end, () => {
      this.#close();
      end();
    });
    return result;
  }
}
