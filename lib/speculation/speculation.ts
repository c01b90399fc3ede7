import type {Llama, LlamaContext, LlamaContextSequence} from "node-llama-cpp";
import type {PredictorStats, Status} from "../predictors/stats.js";
import {type Counts, totalsOf} from "../predictors/tally.js";

/** What one call of `enableSpeculation` has changed: a sequence, a context, a model or a `Llama`. */
export interface Scope {
  /** That of its newest sequence, or what a new one would have. */
  readonly status: Status;
  /** It is called once. */
  dispose(): Promise<void>;
}

/** What a scope hands down to the models, contexts and sequences in it. */
export interface Lineage {
  /** Those of each scope around them, which their counts go into. */
  totals: Counts[];
  /** Whether they get their options from a model or a `Llama`, so that a call of their own takes their place. */
  isInherited: boolean;
  /** Hears of each context that has been enabled. */
  onContext?(context: LlamaContext, status: Status): unknown;
}

/** What has inherited its speculation, with a function that gives that up. */
export const heirs = new WeakMap<object, () => Promise<void>>();

/** The embedding contexts, models and `Llama`s that are enabled. */
export const enabled = new WeakSet<object>();

/** `foretoken/register` leaves a `Llama` to an app that has enabled it, or that has another copy of foretoken. */
export const enabledByApp = new WeakSet<Llama>();
const globals = globalThis as Record<symbol, Set<object> | undefined>;
export const copiesOfForetoken = (globals[Symbol.for("foretoken.copies")] ??= new Set()).add(heirs);

/** A sequence that serves as a draft needs no drafts itself, and neither does the rest of its context. */
export function leaveDraftAlone(sequence: LlamaContextSequence): void {
  const giveUp = async () => {
    for (const heir of [sequence, sequence.context]) {
      const end = heirs.get(heir);
      heirs.delete(heir);
      await end?.();
    }
  };
  giveUp().catch(() => {});
}

/** What `enableSpeculation` has set up. */
export class Speculation {
  readonly #scope: Scope;
  readonly #totals: Counts;
  #disposal: Promise<void> | undefined;

  /** @internal */
  constructor(scope: Scope, totals: Counts) {
    [this.#scope, this.#totals] = [scope, totals];
  }

  /** The counts of all its sequences together, those that have ended included, and the state of the newest. */
  get stats(): PredictorStats {
    const off = this.#disposal && {offReason: "The speculation is disposed."};
    return {...totalsOf(this.#totals), ...this.#scope.status, ...off};
  }

  /** Whether `dispose` was called. */
  get disposed(): boolean {
    return this.#disposal !== undefined;
  }

  /** Gives all that it has changed the host's own behaviour back, and frees draft models and heads. Answers go on. */
  dispose(): Promise<void> {
    return (this.#disposal ??= this.#scope.dispose());
  }

  /** The same as `dispose`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.dispose();
  }
}
