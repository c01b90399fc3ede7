// At temperature 0, the token is chosen in Rust. It is the one that the host's sampler would choose, many times sooner.

import type {SequenceEvaluateOptions} from "node-llama-cpp";
import {Door} from "../host/door.js";
import type {Decode, SamplerConfig, SequenceInternals} from "../host/internals/sequence.js";
import {IS_OLD_HOST} from "../host/version.js";

/** Wraps the host's `sample`, which still runs for all that Rust does not take, and always without `options`. */
export function chooseGreedily(
  host: SequenceInternals,
  options: SequenceEvaluateOptions | undefined,
  sample: Decode["sample"],
): Decode["sample"] {
  if (!options) return sample;
  return (logitIndex, position) => {
    const choose = (config: SamplerConfig) =>
      isPlain(config) ? Door.of(host.sequence.context).chooseGreedily(logitIndex, config) : undefined;
    return host.sample(options, choose, () => sample(logitIndex, position));
  };
}

function isPlain(config: SamplerConfig): boolean {
  const {temperature = 0, repeatPenalty = 1, repeatPenaltyTokens: punished, repeatPenaltyMaxTokens: most = 0} = config;
  const {repeatPenaltyFrequencyPenalty: frequency = 0, repeatPenaltyPresencePenalty: presence = 0} = config;
  const others = config.grammarEvaluationState ?? config.xtcProbability ?? config.dryRepeatPenaltyStrength;
  const areNumbers = [temperature, repeatPenalty, frequency, presence].every((it) => typeof it === "number");
  // An old host's penalty remembers tokens from earlier calls. The sum of the last two rounds by the host's compiler.
  const isNeutral = !punished || (repeatPenalty === 1 && !frequency && !presence);
  const isPenaltyPlain =
    isNeutral || (!IS_OLD_HOST && most >= punished.length && most < 2 ** 31 && !(frequency && presence));
  return areNumbers && temperature <= 0 && others === undefined && isPenaltyPlain;
}
