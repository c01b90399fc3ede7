import {checkInteger, checkLimit, MOST_DRAFT_TOKENS} from "../checks.js";
import {checkOptions} from "../options.js";
import {EnginePredictor, type PredictorOptions} from "./engine.js";

/** How an `NgramTokenPredictor` matches and how much it offers. */
export interface NgramTokenPredictorOptions extends PredictorOptions {
  /** How many of the last tokens must have occurred before, from 1. Default: 3. */
  ngramSize?: number | undefined;
  /** The most tokens in a draft, from 0 to 1024. Default: 16. */
  maxTokens?: number | undefined;
}

/** Drafts what followed the last `ngramSize` tokens earlier in the prompt or the output. Needs no model. */
export class NgramTokenPredictor extends EnginePredictor {
  /** How many of the last tokens must have occurred before. */
  readonly ngramSize: number;
  /** The most tokens in a draft. */
  readonly maxTokens: number;

  constructor(options: NgramTokenPredictorOptions = {}) {
    const {ngramSize = 3, maxTokens = 16} = checkOptions("NgramTokenPredictor", options, [
      "ngramSize",
      "maxTokens",
      "kernels",
      "adoptSequence",
    ]);
    checkInteger("ngramSize", ngramSize, 1);
    checkLimit("maxTokens", checkInteger("maxTokens", maxTokens), MOST_DRAFT_TOKENS);
    super({minTokens: 0, maxTokens, minConfidence: 0, retrieves: true, ngramSize}, options);
    this.ngramSize = ngramSize;
    this.maxTokens = maxTokens;
  }
}
