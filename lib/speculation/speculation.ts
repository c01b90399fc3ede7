import type {PredictorStats, Status, Totals} from "../predictors/stats.js";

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
  totals: Totals[];
  /** Whether they get their options from a model or a `Llama`, so that a call of their own takes their place. */
  isInherited: boolean;
}

/** What has inherited its speculation, with a function that gives that up. */
export const heirs = new WeakMap<object, () => Promise<void>>();

/** What `enableSpeculation` has set up. */
export class Speculation {
  readonly #scope: Scope;
  readonly #totals: Totals;
  #disposal: Promise<void> | undefined;

  /** @internal */
  constructor(scope: Scope, totals: Totals) {
    [this.#scope, this.#totals] = [scope, totals];
  }

  /** The counts of all its sequences together, those that have ended included, and the state of the newest. */
  get stats(): PredictorStats {
    const off = this.#disposal && {offReason: "The speculation is disposed."};
    return {...structuredClone(this.#totals), ...this.#scope.status, ...off};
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
