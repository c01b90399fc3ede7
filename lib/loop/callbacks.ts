// A caller's functions may count their calls or have effects, so only the target calls them, as in plain decoding.

import {type ContextShiftOptions, type LlamaModel, type SequenceEvaluateOptions, TokenBias} from "node-llama-cpp";

type Options = Readonly<SequenceEvaluateOptions>;

/** Splits the options of a generation in two. The predictor's functions repeat what the target's last returned. */
export function splitCallbacks<T extends Options>(options: T, model: LlamaModel): {target: T; predictor: Options} {
  const {grammarEvaluationState, repeatPenalty, tokenBias} = options;
  const [grammar, lastGrammar] = recorded(grammarEvaluationState, undefined);
  const [bias, lastBias] = recorded(tokenBias, TokenBias.for(model));
  const [punished, lastPunished] = recorded(repeatPenalty?.punishTokens, [], repeatPenalty);
  const punishing = (punishTokens: typeof punished) => repeatPenalty && {...repeatPenalty, punishTokens};
  // A function, so that the predictor sees the live state, and a copy, so that it cannot move it.
  const copyOfGrammar = () => (typeof lastGrammar === "function" ? lastGrammar() : lastGrammar)?.clone();
  return {
    target: {...options, grammarEvaluationState: grammar, tokenBias: bias, repeatPenalty: punishing(punished)},
    predictor: {
      ...options,
      grammarEvaluationState: grammar && copyOfGrammar,
      tokenBias: lastBias,
      repeatPenalty: punishing(lastPunished),
      contextShift: withoutFunctions(options.contextShift),
      yieldEogToken: true,
    } as Options,
  };
}

/** A function among these is written for the target's context, and must not hear of a draft model's. */
export function withoutFunctions(contextShift: ContextShiftOptions = {}): ContextShiftOptions {
  return Object.fromEntries(Object.entries(contextShift).filter(([, value]) => typeof value !== "function"));
}

function recorded<T>(option: T, first: unknown, owner?: object): [record: T, repeat: T] {
  if (typeof option !== "function") return [option, option];
  let last = first;
  return [(() => (last = option.call(owner))) as T, (() => last) as T];
}
