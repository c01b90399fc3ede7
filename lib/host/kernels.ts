// Decides whose arithmetic a context of the host uses: ours while any user of foretoken on it wants that.

import type {LlamaContext} from "node-llama-cpp";
import type {NativeKernels} from "../../index.js";
import {codedError, messageOf} from "../errors.js";
import {log} from "../logger.js";
import {native} from "../native.js";
import {deviceOf} from "./device.js";
import {whyInexact} from "./exactness.js";
import {nativeContextOf} from "./internals/context.js";

/**
 * The releases of llama.cpp in node-llama-cpp 3.22.0 to 3.22.3. The hook tries what it can at run time, but it must
 * call a C++ method to do so, and no trial shows beforehand that this is still in its place.
 */
const KNOWN_RELEASES = new Set(["v0.5.0", "v0.7.0", "v0.9.0"]);

/** Whose code computes the target's passes. */
export interface Arithmetic {
  /** The instruction set of foretoken's kernels, or `"host"` for node-llama-cpp's own. */
  kernels: "avx512-vnni" | "avx-vnni" | "avx2" | "host";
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
  #native: NativeKernels | undefined;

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
    return this.#has(false) ? hostArithmetic("The kernels option is false.") : (this.#best ??= this.#open());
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
    return {arithmetic: this.arithmetic, release: () => void this.#wishes.delete(key)};
  }

  /** The top token at an output of the latest batch, and its probability, where the kernels run. Only between batches. */
  topToken(logitIndex: number): [number, number] | undefined {
    return (this.arithmetic.kernels !== "host" && this.#native?.topToken(logitIndex)) || undefined;
  }

  #has(wish: boolean): boolean {
    return [...this.#wishes.values()].includes(wish);
  }

  #open(): Arithmetic {
    const {device, usesCpu} = deviceOf(this.#context.model);
    if (!usesCpu) return hostArithmetic(`The model runs on ${device}.`);
    try {
      const {name, hasAccelerator} = (this.#native = this.#attach());
      const kernelsReason = whyInexact(this.#context, hasAccelerator);
      return {kernels: name as Arithmetic["kernels"], kernelsReason, exact: kernelsReason === undefined};
    } catch (error) {
      log("debug", `The kernels are node-llama-cpp's. ${messageOf(error)}`);
      return hostArithmetic(messageOf(error));
    }
  }

  /** Throws the reason if the kernels cannot run. */
  #attach(): NativeKernels {
    const {model, batchSize, totalSequences} = this.#context;
    const {release} = model.llama.llamaCppRelease;
    if (!KNOWN_RELEASES.has(release))
      throw new Error(`foretoken does not know the inside of llama.cpp ${release}. A newer foretoken may.`);
    const objects = nativeContextOf(this.#context);
    if (!objects) throw new Error("The context is disposed, or its native objects are not those that foretoken knows.");
    const kernels = new native.NativeKernels(objects.context, objects.model, batchSize, totalSequences);
    objects.watch({
      beforeBatch: () => {
        kernels.prepare(this.arithmetic.kernels !== "host");
        const operation = this.#best?.exact && kernels.inexactOperation;
        // All users hold this one object.
        if (operation && this.#best)
          Object.assign(this.#best, {
            exact: false,
            kernelsReason: `The model uses llama.cpp's operation ${operation}, which may round by the batch.`,
          });
      },
      afterFree: () => kernels.close(),
    });
    return kernels;
  }
}
