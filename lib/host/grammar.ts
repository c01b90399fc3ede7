import type {LlamaGrammarEvaluationState, LlamaModel, SequenceEvaluateOptions, Token} from "node-llama-cpp";
import {invalid, isToken} from "../checks.js";
import {canTestGrammars, grammarAccept, grammarAllows} from "./internals/model.js";
import {vocabularySize} from "./vocabulary.js";

export function checkGrammarOption(option: SequenceEvaluateOptions["grammarEvaluationState"]): void {
  if (option && typeof option !== "function" && typeof option.clone !== "function")
    throw invalid("evaluateOptions.grammarEvaluationState", "a LlamaGrammarEvaluationState or a function", option);
}

/** A copy of the state of one of the host's grammars, which any token can be tried on safely. */
export class GrammarCursor {
  readonly #model: LlamaModel;
  readonly #state: LlamaGrammarEvaluationState;

  private constructor(model: LlamaModel, state: LlamaGrammarEvaluationState) {
    this.#model = model;
    this.#state = state.clone();
  }

  /** Where the option's grammar stands now, if it has one. */
  static of(model: LlamaModel, option: SequenceEvaluateOptions["grammarEvaluationState"]): GrammarCursor | undefined {
    const state = typeof option === "function" ? option() : option;
    return state && canTestGrammars(model) ? new GrammarCursor(model, state) : undefined;
  }

  clone(): GrammarCursor {
    return new GrammarCursor(this.#model, this.#state);
  }

  allows(token: Token): boolean {
    return isToken(token, vocabularySize(this.#model)) && grammarAllows(this.#model, this.#state, token);
  }

  /** Moves past `token`, unless the grammar forbids it or it ends the text. */
  advance(token: Token): boolean {
    if (!this.allows(token) || this.#model.isEogToken(token)) return false;
    grammarAccept(this.#model, this.#state, token);
    return true;
  }
}
