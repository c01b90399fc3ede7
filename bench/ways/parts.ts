// What generates no text: samplers at 151,936 candidates, and starting.

import {spawnSync} from "node:child_process";
import {fileURLToPath} from "node:url";
import {SamplerChain, TokenDataArray} from "foretoken";
import type {ControlledEvaluateInputItem, Token} from "node-llama-cpp";
import {type Case, timed, type Timing} from "./case.js";

const CANDIDATES = 151_936;
const ROOT = fileURLToPath(new URL("../..", import.meta.url));

type Generate = NonNullable<Exclude<ControlledEvaluateInputItem, Token>[1]["generateNext"]>;

async function median(count: number, time: () => Promise<Timing>): Promise<Timing> {
  const all = [];
  while (all.length < count) all.push(await time());
  return all.toSorted((a, b) => a.ms - b.ms)[count >> 1] as Timing;
}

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

function program(name: string, hosts: string[], ours: string[]): Case {
  const run = (parameters: string[]) => {
    const {status, stderr} = spawnSync(process.execPath, parameters, {cwd: ROOT});
    if (status !== 0) throw new Error(String(stderr));
  };
  return {name, run: (_, withForetoken) => median(21, () => timed(() => run(withForetoken ? ours : hosts)))};
}

const usual = new SamplerChain().addTopK(40).addTopP(0.95, 1).addTemperature(0.8).addDistributionSampler(1);
const greedy = new SamplerChain().addGreedySampler();
const importing = (...names: string[]) => [
  "--input-type=module",
  "-e",
  names.map((name) => `import "${name}";`).join(""),
];

export const PARTS = [
  sampler("SamplerChain, greedy", {token: true}, (logits) => greedy.sample(logits)),
  sampler("SamplerChain, top-k, top-p, temperature", {token: true, options: {temperature: 0.8}}, (logits) =>
    usual.sample(logits),
  ),
  sampler("TokenDataArray, all probabilities", {probabilities: true}, (logits) =>
    new TokenDataArray(logits).sampleToken(1),
  ),
  program("import", importing("node-llama-cpp"), importing("node-llama-cpp", "foretoken")),
  program(
    "command line's start",
    ["node_modules/node-llama-cpp/dist/cli/cli.js", "--help"],
    ["dist/cli/main.js", "bench", "--help"],
  ),
];
