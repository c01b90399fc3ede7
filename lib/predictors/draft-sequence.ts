import type {LlamaContextSequence} from "node-llama-cpp";
import {checkLimit, checkNumber, invalid, MOST_DRAFT_TOKENS} from "../checks.js";
import {DraftModel} from "../draft/model.js";
import {checkEvaluateOptions, type DraftEvaluateOptions} from "../draft/options.js";
import {type AnyDraftSequence, checkDraftSequence} from "../draft/source.js";
import {checkOptions} from "../options.js";
import {SamplerChain} from "../sampling/sampler-chain.js";
import {EnginePredictor, type PredictorOptions} from "./engine.js";

const OPTIONS = [
  "minTokens",
  "maxTokens",
  "minConfidence",
  "evaluateOptions",
  "sampler",
  "kernels",
  "adoptSequence",
] as const;

/** Numbers out of range are clamped and fractions rounded down, as by the host's class. */
export interface DraftSequenceTokenPredictorOptions extends PredictorOptions {
  /** Tokens to wait for in each round even where they do not pay, from 0 to 1024. Default: 0. */
  minTokens?: number | undefined;
  /** The most tokens in a draft, from `minTokens` to 1024. Default: 16. */
  maxTokens?: number | undefined;
  /**
   * A draft ends before a token to which its model gives a lower probability. From 0 to 1, and both turn it off.
   * Default: 0.6, except that such tokens fill up a pass that has to keep its size, as on a GPU.
   */
  minConfidence?: number | undefined;
  /**
   * Options for the draft model in place of the target's. Tokens are drawn at random only if `temperature`
   * or `seed` is set here. Default: the target's.
   */
  evaluateOptions?: DraftEvaluateOptions | undefined;
  /**
   * Chooses the draft model's tokens, in place of all sampling options. Each answer starts from a copy of the
   * chain as it is now, and refuted tokens are taken back. Default: a chain built from `evaluateOptions`.
   */
  sampler?: SamplerChain | undefined;
}

/** Drafts with a small model. It takes the place of node-llama-cpp's class of the same name. */
export class DraftSequenceTokenPredictor<
  Sequence extends AnyDraftSequence = LlamaContextSequence,
> extends EnginePredictor {
  readonly #draftSequence: Sequence;
  readonly #minTokens: number;
  readonly #maxTokens: number;
  readonly #minConfidence: number;

  constructor(draftSequence: Sequence, options: DraftSequenceTokenPredictorOptions = {}) {
    checkDraftSequence(draftSequence);
    const {evaluateOptions, sampler} = checkOptions("DraftSequenceTokenPredictor", options, OPTIONS);
    const length = (name: "minTokens" | "maxTokens", least: number, fallback: number) =>
      checkLimit(name, Math.floor(Math.max(least, checkNumber(name, options[name] ?? fallback))), MOST_DRAFT_TOKENS);
    const minTokens = length("minTokens", 0, 0);
    const maxTokens = length("maxTokens", minTokens, 16);
    const minConfidence = Math.min(1, Math.max(0, checkNumber("minConfidence", options.minConfidence ?? 0.6)));
    if (sampler !== undefined && !(sampler instanceof SamplerChain))
      throw invalid("sampler", "a SamplerChain", sampler);

    const chain = sampler?.forDrafting();
    const model = new DraftModel(draftSequence, checkEvaluateOptions(evaluateOptions ?? {}), chain?.customStages);
    const doubt = {minConfidence: minConfidence % 1, fillsWithDoubtful: options.minConfidence === undefined};
    super({minTokens, maxTokens, ...doubt, retrieves: false}, options, {model, sampler: chain?.native});
    this.#draftSequence = draftSequence;
    this.#minTokens = minTokens;
    this.#maxTokens = maxTokens;
    this.#minConfidence = minConfidence;
  }

  /** The sequence that it was given. */
  get draftSequence(): Sequence {
    return this.#draftSequence;
  }

  /** The option, as clamped. */
  get minTokens(): number {
    return this.#minTokens;
  }

  /** The option, as clamped. */
  get maxTokens(): number {
    return this.#maxTokens;
  }

  /** The option, as clamped. */
  get minConfidence(): number {
    return this.#minConfidence;
  }
}
