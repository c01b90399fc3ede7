import type {LlamaContextSequence, Token} from "node-llama-cpp";
import {checkInteger, checkLimit, checkObject, checkTokens, MOST_DRAFT_TOKENS, MOST_STATE_TOKENS} from "../checks.js";
import {DraftModel} from "../draft/model.js";
import {type AnyDraftSequence, checkDraftSequence} from "../draft/source.js";
import type {KernelsOption} from "../host/kernels.js";
import {EnginePredictor} from "./engine.js";

/** What an `AdaptiveTokenPredictor` drafts with and how much it may offer. */
export interface AdaptiveTokenPredictorOptions extends KernelsOption {
  /** A small model with the target's vocabulary. Default: none, so drafts come from the text alone. */
  draftSequence?: AnyDraftSequence | undefined;
  /** The most tokens in a draft, from 0 to 1024. Default: 31, which with the last real token makes a batch of 32. */
  maxTokens?: number | undefined;
}

/** Drafts from the text so far, a predicted output and a draft model, whichever gains most in each round. */
export class AdaptiveTokenPredictor extends EnginePredictor {
  /** The sequence that it was given, if any. */
  readonly draftSequence: AnyDraftSequence | undefined;
  /** The most tokens in a draft. */
  readonly maxTokens: number;
  /** A predicted output that was set before there was a target. */
  #waiting: string | Uint32Array | undefined;

  constructor(options: AdaptiveTokenPredictorOptions = {}) {
    const {draftSequence, maxTokens = 31, kernels} = checkObject("options", options);
    if (draftSequence !== undefined) checkDraftSequence(draftSequence);
    checkLimit("maxTokens", checkInteger("maxTokens", maxTokens), MOST_DRAFT_TOKENS);
    super(
      {minTokens: 0, maxTokens, minConfidence: 0, retrieves: true, kernels},
      draftSequence && new DraftModel(draftSequence),
    );
    this.draftSequence = draftSequence;
    this.maxTokens = maxTokens;
  }

  /**
   * Says what answers will mostly be, such as the file that is being edited. It holds until it is replaced or
   * the predictor moves to another sequence. A wrong one costs a little time and changes no answer.
   * @param textOrTokens At most 8,388,608 characters or tokens. `undefined` clears it.
   */
  setPredictedOutput(textOrTokens: string | readonly Token[] | undefined): void {
    const isText = typeof textOrTokens === "string";
    if (isText) checkLimit("The length of the predicted output", textOrTokens.length, MOST_STATE_TOKENS);
    const output = isText ? textOrTokens : checkTokens("textOrTokens", textOrTokens ?? []);
    this.#waiting = this.target && !this.target.disposed ? undefined : output;
    this.#send(output);
  }

  /** @internal */
  override meet(target: LlamaContextSequence): void {
    super.meet(target);
    if (this.#waiting !== undefined) this.#send(this.#waiting);
    this.#waiting = undefined;
  }

  #send(output: string | Uint32Array): void {
    const model = this.target?.disposed === false ? this.target.model : undefined;
    const tokens =
      typeof output === "string"
        ? (model?.tokenize(output.replace(/^\uFEFF/, ""), false, "trimLeadingSpace") ?? [])
        : output;
    this.engine.setPredictedOutput(Uint32Array.from(tokens));
  }
}
