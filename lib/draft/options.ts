// The draft model's sampling options: the target's, with the user's overrides on top.

import {randomInt} from "node:crypto";
import type {SequenceEvaluateOptions, Token} from "node-llama-cpp";
import type {Sampling, SamplingPenalty} from "../../index.js";
import {checkFinite, checkNumber, checkObject, checkTokens, invalid, LARGEST_INT32, LARGEST_UINT32} from "../checks.js";
import {biasesOf} from "../host/internals/model.js";
import {checkOptions} from "../options.js";

const OPTIONS = [
  "contextShift",
  "evaluationPriority",
  "temperature",
  "minP",
  "topK",
  "topP",
  "seed",
  "repeatPenalty",
  "tokenBias",
] as const;

/** The options of the host's `evaluate` that can be set for the draft model alone. */
export type DraftEvaluateOptions = Pick<SequenceEvaluateOptions, (typeof OPTIONS)[number]>;

export function checkEvaluateOptions(options: DraftEvaluateOptions): DraftEvaluateOptions {
  const {contextShift, evaluationPriority, repeatPenalty, tokenBias} = checkOptions(
    "evaluateOptions",
    options,
    OPTIONS,
  );
  const named = (name: string) => `evaluateOptions.${name}`;
  for (const name of ["temperature", "minP", "topK", "topP", "seed"] as const)
    checkFinite(named(name), options[name] ?? 0);
  checkFinite(named("evaluationPriority"), evaluationPriority ?? 5, 1, 5);
  if (typeof tokenBias !== "function") checkObject(named("tokenBias"), tokenBias ?? {});

  const {size = 1, strategy = "eraseBeginning"} = checkObject(named("contextShift"), contextShift ?? {});
  if (typeof size !== "function") checkNumber(named("contextShift.size"), size);
  if (typeof strategy !== "function" && strategy !== "eraseBeginning")
    throw invalid(named("contextShift.strategy"), '"eraseBeginning" or a function', strategy);

  if (repeatPenalty) {
    const {punishTokens} = checkObject(named("repeatPenalty"), repeatPenalty);
    if (typeof punishTokens !== "function") checkTokens(named("repeatPenalty.punishTokens"), punishTokens);
    for (const name of ["maxPunishTokens", "penalty", "frequencyPenalty", "presencePenalty"] as const)
      checkFinite(named(`repeatPenalty.${name}`), repeatPenalty[name] ?? 0);
  }
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
}

export function hasPenalty({repeatPenalty: options}: DraftEvaluateOptions): boolean {
  return (options?.penalty ?? 1) !== 1 || Boolean(options?.frequencyPenalty) || Boolean(options?.presencePenalty);
}

function clamp(value: number, min: number, max: number): number {
  return (typeof value === "number" && Math.min(max, Math.max(min, value))) || min;
}

/** The options of one generation. */
export class DraftOptions {
  readonly merged: DraftEvaluateOptions;
  readonly #seed: number | undefined;
  readonly #inheritsPenalty: boolean;
  #firstPunished: string | undefined;

  /** @param isRepeatable Whether the same request must get the same drafts, even without a seed. */
  constructor(inherited: DraftEvaluateOptions, overrides: DraftEvaluateOptions, isRepeatable = false) {
    this.merged = {...inherited, ...overrides};
    this.#inheritsPenalty = overrides.repeatPenalty === undefined;
    // The target compares tokens for equality, so the likeliest is the best draft at any temperature.
    const draws = overrides.temperature !== undefined || overrides.seed !== undefined;
    const seed = this.merged.seed ?? (isRepeatable ? 0 : randomInt(LARGEST_INT32));
    this.#seed = draws ? Math.floor(clamp(seed, 0, LARGEST_UINT32)) : undefined;
  }

  get priority(): number {
    return Math.round(clamp(this.merged.evaluationPriority ?? 5, 1, 5));
  }

  /** Calls the function forms, for a round in which the state ends with `lastToken`. */
  resolve(lastToken: number | undefined, hasGrammar: boolean): Sampling {
    const {temperature = 0, topK = 40, topP = 0.95, minP = 0, tokenBias} = this.merged;
    const bias = typeof tokenBias === "function" ? tokenBias() : tokenBias;
    return {
      temperature: clamp(temperature, 0, 1e6),
      topK: clamp(topK, 0, LARGEST_INT32),
      topP: clamp(topP, 0, 1),
      minP: clamp(minP, 0, 1),
      seed: this.#seed,
      biases: bias ? biasesOf(bias).filter(([, value]) => !Number.isNaN(value)) : [],
      penalty: this.#penalty(lastToken),
      hasGrammar,
    };
  }

  #penalty(lastToken: number | undefined): SamplingPenalty | undefined {
    const {repeatPenalty: options} = this.merged;
    if (!options || !hasPenalty(this.merged)) return undefined;
    const {punishTokens, maxPunishTokens = 64, penalty = 1, frequencyPenalty = 0, presencePenalty = 0} = options;
    const isLive = typeof punishTokens === "function";
    const tokens: Token[] = [...(isLive ? punishTokens() : punishTokens)];
    checkTokens("repeatPenalty.punishTokens", tokens);
    this.#firstPunished ??= tokens.join();
    // A function cannot be asked about drafted tokens, so they are added if it seems to follow the answer.
    const followsAnswer =
      isLive && (tokens.length === 0 || tokens.at(-1) === lastToken || tokens.join() !== this.#firstPunished);
    // The target's function was last called before this token was sampled.
    if (followsAnswer && this.#inheritsPenalty && lastToken !== undefined && tokens.at(-1) !== lastToken)
      tokens.push(lastToken as Token);
    return {
      tokens,
      followsAnswer,
      lastTokens: Math.max(tokens.length, clamp(maxPunishTokens, 0, 2 ** 16)),
      repeat: penalty,
      frequency: frequencyPenalty,
      presence: presencePenalty,
    };
  }
}
