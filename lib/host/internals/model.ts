// The inside of a model, and of the grammars and biases that belong to it.

import type {LlamaGrammarEvaluationState, LlamaModel, Token, TokenBias} from "node-llama-cpp";
import {bindingsOf} from "./context.js";
import {lacking} from "./lacking.js";

const grammarFunctions = (model: LlamaModel) => bindingsOf(model)?.AddonSampler;

export function missingForGrammars(model: LlamaModel): string[] {
  const names = ["canBeNextTokenForGrammarEvaluationState", "acceptGrammarEvaluationStateToken"];
  return lacking(grammarFunctions(model), "function", names);
}

export function canTestGrammars(model: LlamaModel): boolean {
  return missingForGrammars(model).length === 0;
}

function nativeState(state: LlamaGrammarEvaluationState): unknown {
  return (state as unknown as {_state: unknown})._state;
}

/** The host's `AddonGrammarEvaluationState` in it, if it has one. */
export function nativeGrammarOf(model: LlamaModel, state: LlamaGrammarEvaluationState): object | undefined {
  const inner = nativeState(state) as object | undefined;
  return inner && Object.getPrototypeOf(inner) === bindingsOf(model).AddonGrammarEvaluationState?.prototype
    ? inner
    : undefined;
}

/** Whether this is the function by which the host's chats give their grammar. That only reads, so anyone may call it. */
export function isChatsGrammarFunction(option: () => unknown): boolean {
  return String(option).includes("return this.functionsEvaluationState;");
}

/** `token` must be in the model's vocabulary, or the process ends. */
export function grammarAllows(model: LlamaModel, state: LlamaGrammarEvaluationState, token: Token): boolean {
  return grammarFunctions(model).canBeNextTokenForGrammarEvaluationState(nativeState(state), token);
}

/** `token` must be allowed and no end token, or the process ends. */
export function grammarAccept(model: LlamaModel, state: LlamaGrammarEvaluationState, token: Token): void {
  grammarFunctions(model).acceptGrammarEvaluationStateToken(nativeState(state), token);
}

export function biasesOf(tokenBias: TokenBias): [Token, number][] {
  return [...((tokenBias as unknown as {_biases?: Map<Token, number>})._biases ?? [])];
}

/** The public path may be relative to a folder that the process has left. */
export function modelFile(model: LlamaModel): string | undefined {
  return (model as unknown as {_modelPath?: string})._modelPath;
}
