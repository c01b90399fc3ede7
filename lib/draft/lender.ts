// Lends one of the host's contexts to Rust, which then steps it without JavaScript. For as long as a loan lasts, the
// context runs nothing else and cannot be freed.

import type {LlamaContext, LlamaContextSequence} from "node-llama-cpp";
import type {NativeDraftContext, Question, Responder, ReturnedSequence, TokenTexts} from "../../index.js";
import {disposedError} from "../errors.js";
import {fitsOnDevice, stateBytesOf} from "../host/checkpoint.js";
import {deviceOf, isRecurrent, placementOf} from "../host/device.js";
import {atEndOf} from "../host/disposal.js";
import {Door} from "../host/door.js";
import {Batches} from "../host/internals/context.js";
import {total} from "../host/internals/memory.js";
import {lendSequence, takeSequenceBack} from "../host/internals/sequence.js";
import {ContextKernels} from "../host/kernels.js";
import {textsOf} from "../host/vocabulary.js";
import {Backend} from "./backend.js";

/** @param isOurs Whether all of the context's sequences are ours. Otherwise only those that are added to the lender are used. */
export async function borrow(context: LlamaContext, isOurs: boolean, isPrivate: boolean): Promise<Backend> {
  const {model, totalSequences: slots, batchSize} = context;
  const door = await Door.opened(context);
  // llama.cpp ends the process if it has to move tokens in a sliding window, or along positions of several axes.
  const hasAxes = "dimension_sections" in (model.fileInfo.architectureMetadata.rope ?? {});
  const canShift = !hasAxes && model.fileInsights.swaSize === undefined;
  // The host shifts a context rather than fill its last place.
  const capacity = context.contextSize - 1;
  const staysOnDevice =
    isRecurrent(model) &&
    deviceOf(model).device !== "cpu" &&
    (await door.keepsCheckpoints()) &&
    (await fitsOnDevice(model, slots * total(await stateBytesOf(model))));
  if (context.disposed) throw disposedError("draft sequence");
  const borrowed = door.lend().borrow(slots, capacity, batchSize, canShift, staysOnDevice);
  const lease = ContextKernels.of(context).join("either");
  lease.release();
  const placement = {...placementOf(context), kernels: lease.arithmetic.kernels};
  const info = {placement, slots, capacity, batchSize, canShift: borrowed.canShift, isPrivate};
  const inTurn: Turn = (action) => Batches.of(context).alone(() => (door.prepare(), action()));
  const backend = new Backend(borrowed, info, deviceOf(model).device, new Lender(context, borrowed, isOurs, inTurn));
  atEndOf(context, () => backend.dispose());
  return backend;
}

/** Runs `action` when the borrowed context may compute. */
export type Turn = (action: () => Promise<void>) => Promise<void>;

export class Lender {
  readonly #inTurn: Turn;
  readonly #borrowed: NativeDraftContext;
  /** The user's sequences that drafts run on. The host frees one that is collected, so none is held. */
  readonly #sequences: Map<number, WeakRef<LlamaContextSequence>> | undefined;
  /** Resolves when the loan has begun, with a function that ends it. Absent once it has been recalled. */
  #loan: Promise<() => void> | undefined;

  /** @param context For a head, its target's. */
  constructor(
    readonly context: LlamaContext,
    borrowed: NativeDraftContext,
    isOurs: boolean,
    inTurn: Turn,
  ) {
    [this.#borrowed, this.#sequences, this.#inTurn] = [borrowed, isOurs ? undefined : new Map(), inTurn];
  }

  get texts(): TokenTexts {
    return textsOf(this.context.model);
  }

  /** Has the sequence in this slot be part of every later loan, until it is disposed. */
  add(sequence: LlamaContextSequence, slot: number): void {
    if (this.#sequences?.get(slot)?.deref() === sequence) return;
    this.#sequences?.set(slot, new WeakRef(sequence));
    sequence.onDispose.createOnceListener(() => this.#sequences?.delete(slot));
    void this.recall();
  }

  /** Runs `action` under a loan. Those who come meanwhile share it, and their jobs ask for another if it ends first. */
  async during<T>(action: () => T): Promise<Awaited<T>> {
    const isFirst = !this.#loan;
    const loan = (this.#loan ??= new Promise((lent, failed) => void this.#lend(lent).catch(failed)));
    try {
      await loan;
      return await action();
    } finally {
      if (isFirst && this.#loan === loan) await this.recall();
    }
  }

  /** Ends the loan, after the job that may be running. */
  async recall(): Promise<void> {
    const loan = this.#loan;
    this.#loan = undefined;
    await loan?.then((end) => end()).catch(() => {});
  }

  /** A job without a loan asks for one. */
  answer(_: Question, responder: Responder): Promise<void> {
    return this.during(() => responder.lend(this.#borrowed));
  }

  #lend(onLent: (end: () => void) => void): Promise<void> {
    return this.#inTurn(async () => {
      const sequences = this.#sequences && [...this.#sequences.values()].flatMap((held) => held.deref() ?? []);
      const returned = new Promise<ReturnedSequence[]>((resolve) => {
        void this.#borrowed.lend(sequences?.map(lendSequence)).then(resolve);
        onLent(() => {
          const atOnce = this.#borrowed.recall();
          if (atOnce) resolve(atOnce);
        });
      });
      for (const [index, state] of (await returned).entries())
        takeSequenceBack(sequences?.[index] as LlamaContextSequence, state);
    });
  }
}
