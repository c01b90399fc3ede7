// Runs the passes of a context's speculative sequences. The core says who is in each, and plans their drafts together.

import type {LlamaContext, Token} from "node-llama-cpp";
import type {Admitted, NativeGathering, PassWork} from "../../index.js";
import {deviceOf} from "../host/device.js";
import {Batches} from "../host/internals/context.js";
import {native} from "../native.js";
import type {EngineClient} from "../predictors/engine-client.js";
import {Batch} from "./batch.js";
import {predict} from "./link.js";

/** Where no engine has planned the pass. */
export const USUAL_SPARE = 3;

/** One sequence's wish for a pass. */
export interface PassRequest {
  lane: number;
  work: PassWork;
  client: EngineClient | undefined;
  /** Whether the engine is to draft for it, or to have its draft model read along. */
  isAsked: boolean;
  /** Called if it has company: runs the batches that it needs first, while no other member has logits to lose. */
  prepare?(): Promise<void> | undefined;
  /** Must queue its decode at once, unless it is alone. */
  decode(share: Share): Promise<unknown[]>;
}

/** What a sequence gets in a pass. */
export interface Share {
  batch: Batch;
  isAlone: boolean;
  /** The tokens of its prompt to evaluate. */
  size: number;
  draft: Token[];
  /** The length to fill its draft up to. */
  padded: number;
  /** Whether the tokens that fill it up need outputs too. */
  keepsShape: boolean;
  /** How many more tokens the pass could take for little. */
  spare: number;
}

export class Passes {
  static readonly #all = new WeakMap<LlamaContext, Passes>();
  /** How many have started, with those that only evaluate lost tokens again. */
  count = 0;
  /** Is told when each generation comes and goes. */
  readonly gathering: NativeGathering;
  readonly #context: LlamaContext;
  readonly #batches: Batches;
  readonly #waiting = new Map<number, PassRequest & {settle(result: Promise<unknown[]>): void}>();
  #tickets = 0;
  #isRunning = false;
  #metOutsiders = false;
  #cancelWake: (() => void) | undefined;

  private constructor(context: LlamaContext) {
    [this.#context, this.#batches] = [context, Batches.of(context)];
    this.gathering = new native.NativeGathering(context.batchSize, deviceOf(context.model).usesCpu);
  }

  static of(context: LlamaContext): Passes {
    const found = this.#all.get(context) ?? new Passes(context);
    this.#all.set(context, found);
    return found;
  }

  /** Whether sequences without the loop are decoding. Their batches replace the logits of a draft at any time. */
  get hasOutsiders(): boolean {
    return this.#metOutsiders || (!this.#isRunning && this.#batches.queuedDecodes > 0);
  }

  /** No pass waits for this lane's generation until it enters again. */
  excuse(lane: number): void {
    this.gathering.excuse(lane);
    this.#wake();
  }

  /** Resolves with what the request's `decode` gave. */
  join(request: PassRequest): Promise<unknown[]> {
    return new Promise((settle) => {
      this.#waiting.set((this.#tickets = (this.#tickets + 1) >>> 0), {...request, settle});
      this.gathering.join(this.#tickets, request.lane, request.work);
      this.#wake();
    });
  }

  #wake(): void {
    if (this.#isRunning || this.#waiting.size === 0) return;
    this.#cancelWake?.();
    if (this.#context.totalSequences === 1) return this.#runOrWait();
    // Lets generations that start together see each other.
    const immediate = setImmediate(() => this.#runOrWait());
    this.#cancelWake = () => clearImmediate(immediate);
  }

  #runOrWait(): void {
    const next = this.gathering.nextPass();
    if (typeof next !== "number") return void this.#run(next);
    const timer = setTimeout(() => this.#runOrWait(), next);
    this.#cancelWake = () => clearTimeout(timer);
  }

  async #run(admitted: Admitted[]): Promise<void> {
    this.#isRunning = true;
    this.count++;
    const members = admitted.flatMap(({ticket, demand}) => {
      const request = this.#waiting.get(ticket);
      this.#waiting.delete(ticket);
      return request
        ? {
            ...request,
            demand,
            batch: new Batch(this.#batches),
            round: request.isAsked ? request.client?.begin(demand) : undefined,
          }
        : [];
    });
    const [isAlone, engine] = [members.length === 1, members.find(({round}) => round)?.client?.engine];
    const preparations = isAlone ? [] : members.flatMap(({prepare}) => prepare?.() ?? []);
    if (preparations.length > 0) await Promise.allSettled(preparations);
    const replies = engine ? await predict(engine, members) : [];

    // llama.cpp shares a batch only among sequences that come in the order of their ids, as the members do.
    const results = members.map(async ({decode, demand, batch, round}, index) => {
      const {padded = 0, keepsShape = false, spare = USUAL_SPARE} = replies[index] ?? {};
      const [size, draft] = [demand.kind === "Prompt" ? demand.size : 1, round?.finish(replies[index]) ?? []];
      return decode({batch, isAlone, size, draft, padded, keepsShape, spare});
    });
    await Promise.allSettled(results);

    const start = Math.min(...members.map(({batch}) => batch.start));
    const ms = Math.max(0, performance.now() - start - this.#batches.beforeMs);
    this.#metOutsiders = this.#batches.queuedDecodes > 0 || members.some(({batch}) => batch.company > members.length);
    if (members.every(({work, batch}) => work.kind === "Token" && batch.isIntact) && !this.#metOutsiders) {
      this.gathering.passed(ms);
      const sizes = members.map(({lane, batch}): [number, number] => [lane, batch.size]);
      members.find(({client}) => client)?.client?.engine.verified(sizes, ms);
    }
    for (const [index, {work, client, settle}] of members.entries()) {
      if (work.kind === "Token") client?.parts.tally.pass(ms);
      settle(results[index] as Promise<unknown[]>);
    }
    this.#isRunning = false;
    this.#wake();
  }
}
