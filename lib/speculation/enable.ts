import type {LlamaContext, LlamaContextSequence, TokenPredictor} from "node-llama-cpp";
import {invalid} from "../checks.js";
import {isHostSequence} from "../draft/source.js";
import {codedError, disposedError} from "../errors.js";
import {atEndOf} from "../host/disposal.js";
import {missingInternals, setPredictor} from "../host/internals/sequence.js";
import {sequenceHooksOf} from "../host/new-sequences.js";
import type {PredictorGuard} from "../loop/guard.js";
import {loopLinks} from "../loop/link.js";
import {checkOptions} from "../options.js";
import {EnginePredictor} from "../predictors/engine.js";
import type {PredictorStats} from "../predictors/stats.js";
import {noTotals} from "../predictors/tally.js";
import {checkPredictor, Setup, SETUP_OPTIONS, type SpeculationOptions} from "./setup.js";

/**
 * Makes a context's `getSequence` give speculative sequences from now on, also to a framework that calls it for you.
 * Given a sequence, it makes that one speculative.
 */
export async function enableSpeculation(
  target: LlamaContext | LlamaContextSequence,
  options: SpeculationOptions = {},
): Promise<Speculation> {
  checkOptions("enableSpeculation", options, SETUP_OPTIONS);
  if (!isHostSequence(target) && typeof target?.getSequence !== "function")
    throw invalid("The target of enableSpeculation", "a LlamaContext or a LlamaContextSequence", target);
  const [context, given] = isHostSequence(target) ? [target.context, target.tokenPredictor] : [target];
  checkCanEnable(target);
  const setup = await Setup.load(context, options, given);
  try {
    checkCanEnable(target);
    return new Speculation(setup, target);
  } catch (error) {
    await setup.release();
    throw error;
  }
}

function checkCanEnable(target: LlamaContext | LlamaContextSequence): void {
  const name = isHostSequence(target) ? "sequence" : "context";
  if (target.disposed) throw disposedError(name);
  const isEnabled = isHostSequence(target)
    ? loopLinks.has(target) || target.tokenPredictor instanceof EnginePredictor
    : sequenceHooksOf(target).enabled !== undefined;
  if (isEnabled)
    throw codedError(
      "ERR_ALREADY_ENABLED",
      `The ${name} is speculative already. To change its options, dispose that first.`,
    );
}

/** What `enableSpeculation` has set up. */
export class Speculation {
  readonly #setup: Setup;
  readonly #context: LlamaContext | undefined;
  readonly #totals = noTotals();
  /** The host frees a sequence that is collected, so none is held. */
  readonly #sequences = new Set<WeakRef<LlamaContextSequence>>();
  readonly #undo = new WeakMap<LlamaContextSequence, () => Promise<void>>();
  #fallbackReason: string | undefined;
  #disposal: Promise<void> | undefined;
  #leave: (() => void) | undefined;

  /** @internal */
  constructor(setup: Setup, target: LlamaContext | LlamaContextSequence) {
    this.#setup = setup;
    if (isHostSequence(target)) {
      const missing = missingInternals(target).join(", ");
      if (missing)
        this.#fallbackReason = `This version of node-llama-cpp lacks ${missing}, so the sequence stays as it is.`;
      else this.#add(target.tokenPredictor, (guard) => setPredictor(target, guard));
      this.#leave = atEndOf(target, () => setup.leave());
      return;
    }
    const hooks = sequenceHooksOf((this.#context = target));
    hooks.enabled = (options) => {
      const given = options.tokenPredictor ?? undefined;
      if (given) checkPredictor(given);
      return this.#add(given, (tokenPredictor) => hooks.plain({...options, tokenPredictor}));
    };
  }

  /** The counts of all its sequences together, those that have ended included, and the state of the newest. */
  get stats(): PredictorStats {
    const predictors = this.#live().map((sequence) => sequence.tokenPredictor);
    const newest = predictors.findLast((predictor) => predictor instanceof EnginePredictor);
    const fallbackReason = this.#fallbackReason;
    const offReason = this.#disposal ? "The speculation is disposed." : this.#setup.status.offReason;
    const idle = {
      ...this.#setup.status,
      loop: fallbackReason ? "host" : "foretoken",
      fallbackReason,
      offReason,
    } as const;
    return {...structuredClone(this.#totals), ...(newest?.status ?? idle)};
  }

  /** Whether `dispose` was called. */
  get disposed(): boolean {
    return this.#disposal !== undefined;
  }

  /** Gives the context and its sequences the host's own behaviour back, and frees the draft model. Answers go on. */
  dispose(): Promise<void> {
    if (this.#disposal) return this.#disposal;
    if (this.#context) sequenceHooksOf(this.#context).enabled = undefined;
    this.#leave?.();
    const undone = this.#live().map((sequence) => this.#undo.get(sequence)?.());
    this.#sequences.clear();
    return (this.#disposal = Promise.all(undone).then(() => this.#setup.release()));
  }

  /** The same as `dispose`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.dispose();
  }

  #add(given: TokenPredictor | undefined, open: (guard: PredictorGuard) => LlamaContextSequence): LlamaContextSequence {
    const {sequence, predictor, undo} = this.#setup.apply(given, open);
    if (predictor instanceof EnginePredictor) predictor.tally.totals.push(this.#totals);
    this.#fallbackReason = loopLinks.get(sequence)?.fallbackReason;
    this.#live();
    this.#sequences.add(new WeakRef(sequence));
    this.#undo.set(sequence, async () => {
      await undo();
      setPredictor(sequence, given);
      if (!given) await predictor.dispose();
    });
    return sequence;
  }

  /** Forgets the others. */
  #live(): LlamaContextSequence[] {
    for (const held of this.#sequences) if (held.deref()?.disposed !== false) this.#sequences.delete(held);
    return [...this.#sequences].flatMap((held) => held.deref() ?? []);
  }
}
