// Samplers, at 151,936 candidates.

import {SamplerChain, TokenDataArray} from "foretoken";
import type {ControlledEvaluateInputItem, Token} from "node-llama-cpp";
import {type Case, median, timed} from "./case.js";

const CANDIDATES = 151_936;

type Generate = NonNullable<Exclude<ControlledEvaluateInputItem, Token>[1]["generateNext"]>;

/** The host's side is its own sampler with the same job, from the moment that it has the logits. */
function sampler(name: string, hosts: Generate, ours: (logits: Float32Array) => unknown): Case {
  return {
    name,
    async run({files, model}, withForetoken) {
      const context = await (await model(files.wide)).createContext({contextSize: 256});
      const sequence = context.getSequence();
      const [all] = await sequence.controlledEvaluate([[500 as Token, {generateNext: {logits: true}}]]);
      const logits = new Float32Array(CANDIDATES);
      all?.next.logits?.forEach((logit, token) => (logits[token] = logit));
      const timing = await median(21, async () => {
        if (withForetoken) return timed(() => ours(logits));
        let start = 0;
        const repeatPenalty = {punishTokens: () => ((start = performance.now()), [])};
        await sequence.controlledEvaluate([
          [500 as Token, {generateNext: {...hosts, options: {...hosts.options, repeatPenalty}}}],
        ]);
        return {ms: performance.now() - start};
      });
      await context.dispose();
      return timing;
    },
  };
}

const usual = new SamplerChain().addTopK(40).addTopP(0.95, 1).addTemperature(0.8).addDistributionSampler(1);
const greedy = new SamplerChain().addGreedySampler();

export const SAMPLERS = [
  sampler("SamplerChain, greedy", {token: true}, (logits) => greedy.sample(logits)),
  sampler("SamplerChain, top-k, top-p, temperature", {token: true, options: {temperature: 0.8}}, (logits) =>
    usual.sample(logits),
  ),
  sampler("TokenDataArray, all probabilities", {probabilities: true}, (logits) =>
    new TokenDataArray(logits).sampleToken(1),
  ),
];
