// A caller's functions may count their calls or have effects, so only the target calls them, as in plain decoding.

import {
  type ContextShiftOptions,
  type LlamaGrammarEvaluationState,
  type LlamaModel,
  type SequenceEvaluateOptions,
  TokenBias,
} from "node-llama-cpp";
import {isChatsGrammarFunction} from "../host/internals/model.js";

type Options = Readonly<SequenceEvaluateOptions>;

export interface SplitOptions<T> {
  target: T;
  /** Its functions repeat what the target's last returned. */
  predictor: Options;
  /** The very state that the target samples with. Before its first token, that is known unless a user's function gives it. */
  liveGrammar(): LlamaGrammarEvaluationState | undefined;
}

/** Splits the options of a generation in two. */
export function splitCallbacks<T extends Options>(options: T, model: LlamaModel): SplitOptions<T> {
  const {grammarEvaluationState, repeatPenalty, tokenBias} = options;
  const isHosts = typeof grammarEvaluationState === "function" && isChatsGrammarFunction(grammarEvaluationState);
  const firstGrammar = isHosts ? grammarEvaluationState() : undefined;
  const [grammar, lastGrammar] = recorded(grammarEvaluationState, firstGrammar);
  const [bias, lastBias] = recorded(tokenBias, TokenBias.for(model));
  const [punished, lastPunished] = recorded(repeatPenalty?.punishTokens, [], repeatPenalty);
  const punishing = (punishTokens: typeof punished) => repeatPenalty && {...repeatPenalty, punishTokens};
  const liveGrammar = () => (typeof lastGrammar === "function" ? lastGrammar() : lastGrammar);
  // A function, so that the predictor sees the live state, and a copy, so that it cannot move it.
  const copyOfGrammar = () => liveGrammar()?.clone();
  return {
    liveGrammar,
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
