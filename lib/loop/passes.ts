// Gathers the decodes of a context's speculative sequences into passes, which its engine plans as a whole.

import type {LlamaContext, Token} from "node-llama-cpp";
import type {PassDemand} from "../../index.js";
import {deviceOf} from "../host/device.js";
import type {Batches} from "../host/internals/context.js";
import {Batch} from "./batch.js";
import type {Drafter} from "./link.js";
import type {Seat} from "./seat.js";

/** A pass waits for a consumer for this share of the time of the one before, and at least for this long. */
const PATIENCE_SHARE = 0.15;
const LEAST_PATIENCE_MS = 5;
/** A generation that has been away for longer no longer counts as running. */
const ABANDONED_MS = 1000;
/** The prompt tokens in a pass on a CPU while answers are being written. They take about as long as five passes. */
const PROMPT_SHARE = 64;

/** Where no engine has planned the pass. */
const USUAL_SPARE = 3;

/** One sequence's wish for a pass. */
export interface Entry {
  lane: number;
  seat: Seat | undefined;
  drafter: Drafter | undefined;
  /** The tokens of a prompt that are left, and the most of them for one pass. Without that, all go in one. */
  prompt?: {size: number; longestPart: number | undefined};
  /** The most tokens that may follow its one real token, alone and beside others, and whether to draft them. */
  room?: {alone: number; shared: number; isAsked: boolean};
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
  /** How many more tokens the pass could take for little. */
  spare: number;
}

interface Waiting extends Entry {
  settle(result: Promise<unknown[]>): void;
}

export class Passes {
  static readonly #all = new WeakMap<LlamaContext, Passes>();
  /** How many have started. */
  count = 0;
  readonly #context: LlamaContext;
  readonly #batches: Batches;
  readonly #seats = new Set<Seat>();
  #waiting: Waiting[] = [];
  #isRunning = false;
  #metOutsiders = false;
  #latestMs = 0;
  #cancelWake: (() => void) | undefined;

  private constructor(context: LlamaContext, batches: Batches) {
    this.#context = context;
    this.#batches = batches;
  }

  static of(context: LlamaContext, batches: Batches): Passes {
    const found = this.#all.get(context) ?? new Passes(context, batches);
    this.#all.set(context, found);
    return found;
  }

  /** Whether sequences without the loop are decoding. Their batches replace the logits of a draft at any time. */
  get hasOutsiders(): boolean {
    return this.#metOutsiders || (!this.#isRunning && this.#batches.queuedDecodes > 0);
  }

  get #patienceMs(): number {
    return Math.max(LEAST_PATIENCE_MS, PATIENCE_SHARE * this.#latestMs);
  }

  /** Whether no other generation is running. */
  isAlone(seat: Seat | undefined): boolean {
    for (const other of this.#seats) if (other.absentMs > ABANDONED_MS) this.#seats.delete(other);
    return this.#seats.size === Number(seat !== undefined && this.#seats.has(seat));
  }

  enter(seat: Seat): void {
    seat.enter(this.#patienceMs);
    this.#seats.add(seat);
  }

  /** No pass waits for it until it enters again. */
  excuse(seat: Seat): void {
    this.#seats.delete(seat);
    this.#wake();
  }

  /** Resolves with what the entry's `decode` gave. */
  join(entry: Entry): Promise<unknown[]> {
    return new Promise((settle) => {
      if (entry.seat) entry.seat.hasJoined = true;
      this.#waiting.push({...entry, settle});
      this.#wake();
    });
  }

  #wake(): void {
    if (this.#isRunning || this.#waiting.length === 0) return;
    if (this.#context.totalSequences === 1) return void this.#run();
    // Lets generations that start together see each other.
    this.#cancelWake?.();
    const immediate = setImmediate(() => this.#runUnlessWaiting());
    this.#cancelWake = () => clearImmediate(immediate);
  }

  #runUnlessWaiting(): void {
    if (![...this.#seats].some((seat) => seat.isExpected(this.#patienceMs))) return void this.#run();
    const timer = setTimeout(() => this.#runUnlessWaiting(), this.#patienceMs / 2);
    this.#cancelWake = () => clearTimeout(timer);
  }

  async #run(): Promise<void> {
    this.#isRunning = true;
    this.count++;
    const members = this.#admit();
    const isAlone = members.length === 1;
    const rounds = members.map(({entry, demand}) =>
      entry.prompt || entry.room?.isAsked ? entry.drafter?.begin(demand) : undefined,
    );
    const engine = members.find((_, index) => rounds[index])?.entry.drafter?.engine;
    const asked = members.map(({entry: {lane}, demand}, index) => ({lane, demand, sequence: rounds[index]?.sequence}));
    const replies = engine ? await engine.predict(asked) : [];

    const shares = members.map(({demand}, index) => ({
      batch: new Batch(this.#batches),
      isAlone,
      size: demand.kind === "Prompt" ? demand.size : 1,
      draft: rounds[index]?.finish(replies[index]) ?? [],
      padded: isAlone ? 0 : (replies[index]?.padded ?? 0),
      spare: isAlone ? (replies[index]?.spare ?? USUAL_SPARE) : 0,
    }));
    // llama.cpp shares a batch only among sequences that come in the order of their ids.
    const results = members.map(async ({entry}, index) => entry.decode(shares[index] as Share));
    await Promise.allSettled(results);

    const [start, end] = [Math.min(...shares.map(({batch}) => batch.start)), performance.now()];
    const hasPrompt = members.some(({entry}) => entry.prompt);
    this.#metOutsiders = this.#batches.queuedDecodes > 0 || shares.some(({batch}) => batch.company > members.length);
    if (!hasPrompt && shares.every(({batch}) => batch.isIntact) && !this.#metOutsiders) {
      this.#latestMs = end - start;
      const sizes = members.map(({entry}, index): [number, number] => [entry.lane, shares[index]?.batch.size ?? 1]);
      members.find(({entry}) => entry.drafter)?.entry.drafter?.engine.verified(sizes, this.#latestMs);
    }
    for (const [index, {entry}] of members.entries()) {
      if (!entry.prompt) entry.drafter?.passed(Math.max(0, end - start));
      entry.settle(results[index] as Promise<unknown[]>);
    }
    this.#isRunning = false;
    this.#wake();
  }

  /** Takes all that are generating, and prompts in turn as far as they fit. The rest waits. */
  #admit(): {entry: Waiting; demand: PassDemand}[] {
    const {batchSize, model} = this.#context;
    const generating = this.#waiting.filter((entry) => !entry.prompt);
    const prompts = this.#waiting.filter((entry) => entry.prompt);
    const isQuiet = this.isAlone(undefined) || [...this.#seats].every((seat) => prompts.some((it) => it.seat === seat));
    const share = isQuiet
      ? batchSize
      : Math.ceil(Math.min(batchSize / 2, deviceOf(model).usesCpu ? PROMPT_SHARE : 256));
    const members: {entry: Waiting; demand: PassDemand}[] = [];
    let taken = 0;
    for (const entry of prompts) {
      if (taken >= share || !entry.prompt) break;
      const {size: left, longestPart} = entry.prompt;
      const size = longestPart === undefined ? left : Math.min(left, longestPart, share - taken);
      members.push({entry, demand: {kind: "Prompt", size, unread: left - size}});
      taken += size;
    }
    this.#waiting = prompts.slice(members.length);

    const isAlone = members.length + generating.length === 1;
    const fitting = Math.floor((batchSize - taken) / generating.length) - 1;
    for (const entry of generating) {
      const {room = {alone: 0, shared: 0}, seat} = entry;
      const most = Math.max(0, isAlone ? room.alone : Math.min(room.shared, fitting));
      // A slow consumer's draft would be lost to the others' next pass.
      const usable = seat && !this.isAlone(seat) ? Math.min(most, seat.room(this.#patienceMs)) : most;
      members.push({entry, demand: {kind: "Loop", room: most, usable}});
    }
    for (const {entry} of members) entry.seat?.beginPass();
    return members.toSorted((a, b) => a.entry.lane - b.entry.lane);
  }
}
