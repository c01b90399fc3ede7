// Decides whose arithmetic a context of the host uses: ours while any user of foretoken on it wants that.

import type {LlamaContext} from "node-llama-cpp";
import {codedError} from "../errors.js";
import {deviceOf} from "./device.js";
import {Door} from "./door.js";
import {whyInexact} from "./exactness.js";

/** Whose code computes the target's passes. */
export interface Arithmetic {
  /** The instruction set of foretoken's kernels, or `"host"` for node-llama-cpp's own. */
  kernels: "avx512-vnni" | "avx-vnni" | "avx2" | "neon" | "host";
  /** Why foretoken's kernels do none of the work or only a part, if so. */
  kernelsReason: string | undefined;
  /** Whether the target's logits are the same, bit for bit, whatever is drafted. */
  exact: boolean;
}

/** The option that all ways in have. */
export interface KernelsOption {
  /**
   * `false` leaves the target's arithmetic to node-llama-cpp, which is slower and rounds by the size of the batch.
   * It holds for the whole context, so all users of foretoken on one context must agree. Default: `true`.
   */
  kernels?: boolean | undefined;
}

/** One user's part in a context. */
export interface Lease {
  readonly arithmetic: Arithmetic;
  release(): void;
}

export function hostArithmetic(kernelsReason: string): Arithmetic {
  return {kernels: "host", kernelsReason, exact: false};
}

export function conflictError(wanted: boolean, other: string): Error {
  const message = `kernels is ${wanted} here, but ${!wanted} for ${other}. Give both the same value, or a context each.`;
  return codedError("ERR_KERNELS_CONFLICT", message);
}

export class ContextKernels {
  static readonly #all = new WeakMap<LlamaContext, ContextKernels>();
  /** What each user wants. A draft model takes what the others choose, and ours if there are none. */
  readonly #wishes = new Map<object, boolean | "either">();
  readonly #context: LlamaContext;
  /** Known once anyone has wanted the kernels. */
  #best: Arithmetic | undefined;

  private constructor(context: LlamaContext) {
    this.#context = context;
  }

  static of(context: LlamaContext): ContextKernels {
    const found = this.#all.get(context) ?? new ContextKernels(context);
    this.#all.set(context, found);
    return found;
  }

  get arithmetic(): Arithmetic {
    if (this.#wishes.size === 0) return hostArithmetic("No sequence of this context generates with foretoken.");
    if (this.#has(false)) return hostArithmetic("The kernels option is false.");
    if (Door.of(this.#context).proving) return hostArithmetic("They are being tried in a child process.");
    return (this.#best ??= this.#open());
  }

  /** Throws if another user wants the opposite. */
  check(wish: boolean | "either"): void {
    if (wish !== "either" && this.#has(!wish)) throw conflictError(wish, "another sequence of this context");
  }

  /** It takes effect with the context's next batch. */
  join(wish: boolean | "either"): Lease {
    this.check(wish);
    const key = {};
    this.#wishes.set(key, wish);
    Door.of(this.#context).wantsKernels ??= () => this.#beforeBatch();
    return {arithmetic: this.arithmetic, release: () => void this.#wishes.delete(key)};
  }

  #has(wish: boolean): boolean {
    return [...this.#wishes.values()].includes(wish);
  }

  #open(): Arithmetic {
    const {device, usesCpu} = deviceOf(this.#context.model);
    if (!usesCpu) return hostArithmetic(`The model runs on ${device}.`);
    const kernels = Door.of(this.#context).startKernels();
    if (typeof kernels === "string") return hostArithmetic(kernels);
    const kernelsReason = whyInexact(this.#context, kernels.hasAccelerator);
    return {kernels: kernels.name as Arithmetic["kernels"], kernelsReason, exact: kernelsReason === undefined};
  }

  /** Returns whether the kernels compute the batch. */
  #beforeBatch(): boolean {
    const {arithmetic} = this;
    const operation = arithmetic.exact && Door.of(this.#context).inexactOperation;
    if (operation) {
      // All users hold this one object.
      arithmetic.exact = false;
      arithmetic.kernelsReason = `The model uses llama.cpp's operation ${operation}, which may round by the batch.`;
    }
    return arithmetic.kernels !== "host";
  }
}
