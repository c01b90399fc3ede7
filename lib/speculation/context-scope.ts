// An enabled context, or one enabled sequence.

import type {LlamaContext, LlamaContextSequence, TokenPredictor} from "node-llama-cpp";
import {isHostSequence} from "../draft/source.js";
import {atEndOf} from "../host/disposal.js";
import {missingInternals, setPredictor} from "../host/internals/sequence.js";
import {type GetSequence, sequenceHooksOf} from "../host/new-sequences.js";
import type {PredictorGuard} from "../loop/guard.js";
import {loopLinks} from "../loop/link.js";
import {EnginePredictor} from "../predictors/engine.js";
import type {Status} from "../predictors/stats.js";
import {Members} from "./members.js";
import {checkPredictor, type Setup} from "./setup.js";
import {heirs, type Lineage, type Scope} from "./speculation.js";

export class ContextScope implements Scope {
  readonly #setup: Setup;
  readonly #lineage: Lineage;
  /** Each with a function that gives it the host's behaviour back. */
  readonly #sequences = new Members<LlamaContextSequence, () => Promise<void>>();
  readonly #leave: () => void;
  #fallbackReason: string | undefined;
  #disposal: Promise<void> | undefined;

  constructor(setup: Setup, target: LlamaContext | LlamaContextSequence, lineage: Lineage) {
    [this.#setup, this.#lineage] = [setup, lineage];
    if (isHostSequence(target)) {
      const missing = missingInternals(target).join(", ");
      if (missing)
        this.#fallbackReason = `This version of node-llama-cpp lacks ${missing}, so the sequence stays as it is.`;
      else this.#add(target.tokenPredictor, (guard) => setPredictor(target, guard));
      this.#leave = atEndOf(target, () => setup.leave());
      return;
    }
    const hooks = sequenceHooksOf(target);
    const enabled: GetSequence = (options) => {
      const given = options.tokenPredictor ?? undefined;
      if (given) checkPredictor(given);
      return this.#add(given, (tokenPredictor) => hooks.plain({...options, tokenPredictor}));
    };
    hooks.enabled = enabled;
    this.#leave = () => hooks.enabled === enabled && void (hooks.enabled = undefined);
    // Sequences that it has made keep their speculation.
    if (lineage.isInherited)
      heirs.set(target, async () => (this.#sequences.live().length > 0 ? this.#leave() : this.dispose()));
  }

  get status(): Status {
    const predictors = this.#sequences.live().map(([sequence]) => sequence.tokenPredictor);
    const [newest, fallbackReason] = [predictors.findLast((it) => it instanceof EnginePredictor), this.#fallbackReason];
    const status = newest?.status ?? {
      ...this.#setup.status,
      loop: fallbackReason ? "host" : "foretoken",
      fallbackReason,
    };
    return {...status, offReason: status.offReason ?? this.#setup.status.offReason};
  }

  dispose(): Promise<void> {
    if (!this.#disposal) this.#leave();
    return (this.#disposal ??= Promise.all(this.#sequences.clear().map((undo) => undo())).then(() =>
      this.#setup.release(),
    ));
  }

  #add(given: TokenPredictor | undefined, open: (guard: PredictorGuard) => LlamaContextSequence): LlamaContextSequence {
    const {sequence, predictor, undo} = this.#setup.apply(given, open);
    if (predictor instanceof EnginePredictor) predictor.tally.totals.push(...this.#lineage.totals);
    this.#fallbackReason = loopLinks.get(sequence)?.fallbackReason;
    this.#sequences.add(sequence, async () => {
      await undo();
      setPredictor(sequence, given);
      if (!given) await predictor.dispose();
    });
    if (this.#lineage.isInherited) heirs.set(sequence, async () => this.#sequences.remove(sequence)?.());
    return sequence;
  }
}
