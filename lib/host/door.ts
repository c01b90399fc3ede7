// The door: the way from one of the host's contexts to its native `llama_context`, and to the functions of the llama.cpp
// that the host has loaded. It is used only once it has been proved on this host, and so are the kernels behind it.

import type {LlamaContext} from "node-llama-cpp";
import type {NativeDoor, StartedKernels} from "../../index.js";
import {messageOf} from "../errors.js";
import {log, warnOnce} from "../logger.js";
import {findDoor, type FoundDoor} from "./internals/door.js";
import {type Verdict, verdictOn} from "./proof/verdict.js";
import {isOldHost} from "./version.js";
import {vocabularySize} from "./vocabulary.js";

export class Door {
  static readonly #all = new WeakMap<LlamaContext, Door>();
  /** Set while a child process tries the host. It never rejects. */
  proving: Promise<void> | undefined;
  /** Why it is closed, once that is known. */
  reason: string | undefined;
  /** Says before each batch whether the kernels compute it. */
  wantsKernels: (() => boolean) | undefined;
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

  /** An operation beside the kernels that may round by the batch, if one has been met. */
  get inexactOperation(): string | undefined {
    return this.#open?.native.inexactOperation ?? undefined;
  }

  /** The top token at an output of the latest batch, and its probability. Only between batches. */
  topToken(logitIndex: number): ReturnType<NativeDoor["topToken"]> | undefined {
    return this.#open?.native.topToken(logitIndex);
  }

  /** Returns the reason if they cannot run. It may be called once, and not during the proof. */
  startKernels(): StartedKernels | string {
    if (!this.#open || this.#context.disposed) return this.reason ?? "The context is disposed.";
    const {native, verdict, afterFree} = this.#open;
    try {
      native.checkKernels();
      if (verdict.kernels !== undefined) throw new Error(verdict.kernels);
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
    const isOn = this.wantsKernels?.() ?? false;
    this.#open?.native.prepare(isOn);
    const result = await decode();
    // An old host samples a batch's sequences on several threads with no lock, and so can mix up their logits.
    if (this.#context.totalSequences > 1 && (await isOldHost())) this.#open?.native.orderLogits();
    return result;
  }

  #enter(found: FoundDoor, verdict: Verdict): void {
    this.proving = undefined;
    try {
      if (this.#context.disposed) throw new Error("The context is disposed.");
      if (verdict.door !== undefined) throw new Error(verdict.door);
      found.native.confirm(vocabularySize(this.#context.model));
      this.#open = {...found, verdict};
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
