// The door: the way from one of the host's contexts to its native `llama_context`, and to the functions of the llama.cpp
// that the host has loaded. It is used only once it has been proved on this host, and so are the kernels behind it.

import type {LlamaContext} from "node-llama-cpp";
import type {GreedyConfig, NativeCheckpoint, NativeDoor, StartedKernels} from "../../index.js";
import {messageOf} from "../errors.js";
import {log, warnOnce} from "../logger.js";
import {native as binding} from "../native.js";
import {findDoor, type FoundDoor} from "./internals/door.js";
import {rollbackVerdictOn, type Verdict, verdictOn} from "./proof/verdict.js";
import {IS_OLD_HOST} from "./version.js";
import {vocabularySize} from "./vocabulary.js";

/** A draft model needs the host's llama.cpp, and cannot reach it. Answers go on without the model. */
export class ClosedDoorError extends Error {
  static ignore(error: unknown): void {
    if (!(error instanceof ClosedDoorError)) throw error;
  }
}

/** The files of the hosts whose contexts have been borrowed. */
const lenders = new Set<string>();

export class Door {
  static readonly #all = new WeakMap<LlamaContext, Door>();
  /** Set while a child process tries the host. It never rejects. */
  proving: Promise<void> | undefined;
  /** Why it is closed, once that is known. */
  reason: string | undefined;
  /** Says before each batch whether the kernels compute it. */
  wantsKernels: (() => boolean) | undefined;
  /** The drafted tokens that the context's recurrent state can take back without a checkpoint. */
  snapshots = 0;
  readonly #context: LlamaContext;
  #open: (FoundDoor & {verdict: Verdict}) | undefined;

  private constructor(context: LlamaContext) {
    this.#context = context;
    try {
      const found = findDoor(context);
      found.aroundEachBatch((decode) => this.#runBatch(decode));
      const verdict = verdictOn(context.model.llama, found.native.file);
      if (verdict instanceof Promise) this.proving = verdict.then((it) => this.#enter(found, it));
      else this.#enter(found, verdict);
    } catch (error) {
      this.#close(messageOf(error));
    }
  }

  static of(context: LlamaContext): Door {
    const found = this.#all.get(context) ?? new Door(context);
    this.#all.set(context, found);
    return found;
  }

  /** It opens no door for this. */
  static snapshotsOf(context: LlamaContext): number {
    return this.#all.get(context)?.snapshots ?? 0;
  }

  /** Rejects with a `ClosedDoorError` unless the door is open once its proof is over. */
  static async opened(context: LlamaContext): Promise<Door> {
    const door = Door.of(context);
    await door.proving;
    if (door.#open && !context.disposed) return door;
    const reason = door.reason ?? "The context is disposed.";
    throw new ClosedDoorError(
      `The draft model has to run in node-llama-cpp, which foretoken cannot reach into. ${reason}`,
    );
  }

  /** An operation beside the kernels that may round by the batch, if one has been met. */
  get inexactOperation(): string | undefined {
    return this.#open?.native.inexactOperation ?? undefined;
  }

  /** The top token at an output of the latest batch, and its probability. Only between batches. */
  topToken(logitIndex: number): ReturnType<NativeDoor["topToken"]> | undefined {
    return this.#open?.native.topToken(logitIndex);
  }

  /** The greedy choice at an output of the latest batch, unless the host's threads are reading its logits just now. */
  chooseGreedily(logitIndex: number, config: GreedyConfig): number | undefined {
    return this.#open?.isSampling() === false
      ? (this.#open.native.chooseGreedily(logitIndex, config) ?? undefined)
      : undefined;
  }

  /** For work that Rust will do on the context. Only when it is open. */
  lend(): NativeDoor {
    const {native} = this.#open as FoundDoor;
    // When a worker ends, the latest hook runs first. So our jobs end before the host frees the contexts that they use.
    if (!lenders.has(native.file)) binding.shutDownWithThread();
    lenders.add(native.file);
    return native;
  }

  /** Whether checkpoints are known to work on this host's devices. */
  async keepsCheckpoints(): Promise<boolean> {
    const file = this.#open?.native.file;
    return file !== undefined && (await rollbackVerdictOn(this.#context.model.llama, file)) === undefined;
  }

  /** A sequence's checkpoint on the device, if those work. */
  async checkpointOf(lane: number): Promise<NativeCheckpoint | undefined> {
    return (await this.keepsCheckpoints()) ? new binding.NativeCheckpoint(this.lend(), lane) : undefined;
  }

  /** Switches the kernels on or off for the batches that come next. */
  prepare(): void {
    const isOn = this.wantsKernels?.() ?? false;
    this.#open?.native.prepare(isOn);
  }

  /** Returns the reason if they cannot run. It may be called once, and not during the proof. */
  startKernels(): StartedKernels | string {
    if (!this.#open || this.#context.disposed) return this.reason ?? "The context is disposed.";
    const {native, verdict, afterFree} = this.#open;
    try {
      native.checkKernels();
      if (verdict.kernels !== undefined) throw new Error(verdict.kernels);
      if (verdict.speed !== undefined && !process.env.FORETOKEN_KERNELS) return verdict.speed;
      const started = native.startKernels();
      afterFree(() => native.stopKernels());
      return started;
    } catch (error) {
      const message = `foretoken's CPU kernels are off, so it is slower. ${messageOf(error)}`;
      if ((error as {code?: string}).code === "EXPECTED") log("debug", message);
      else warnOnce(message);
      return messageOf(error);
    }
  }

  async #runBatch(decode: () => unknown): Promise<unknown> {
    // A prompt that was read before the verdict would round otherwise than in the next process.
    if (this.proving) await this.proving;
    this.prepare();
    const result = await decode();
    // An old host samples a batch's sequences on several threads with no lock, and so can mix up their logits.
    if (this.#context.totalSequences > 1 && IS_OLD_HOST) this.#open?.native.orderLogits();
    return result;
  }

  #enter(found: FoundDoor, verdict: Verdict): void {
    this.proving = undefined;
    try {
      if (this.#context.disposed) throw new Error("The context is disposed.");
      if (verdict.door !== undefined) throw new Error(verdict.door);
      found.native.confirm(vocabularySize(this.#context.model));
      [this.#open, this.snapshots] = [{...found, verdict}, found.native.snapshots];
    } catch (error) {
      this.#close(messageOf(error));
    }
  }

  #close(reason: string): void {
    this.reason = reason;
    if (!this.#context.disposed)
      warnOnce(`foretoken cannot reach into this node-llama-cpp, so it is slower. ${reason}`);
  }
}
