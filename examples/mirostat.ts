// Samples a model of node-llama-cpp with Mirostat, which node-llama-cpp lacks: tsx examples/mirostat.ts MODEL

import {SamplerChain} from "foretoken";
import {getLlama} from "node-llama-cpp";

const [modelPath = "model.gguf"] = process.argv.slice(2);
const llama = await getLlama();
const model = await llama.loadModel({modelPath});
const sequence = (await model.createContext({contextSize: 512, threads: llama.cpuMathCores})).getSequence();
const chain = new SamplerChain().addDry(model, ["\n"]).addTemperature(0.8).addMirostat2Sampler(42, 3, 0.1);

const tokens = model.tokenize("Once upon a time");
await sequence.evaluateWithoutGeneratingNewTokens(tokens.slice(0, -1));
for (let token = tokens.at(-1); token !== undefined && tokens.length < 24;) {
  const [result] = await sequence.controlledEvaluate([[token, {generateNext: {logits: true}}]]);
  token = chain.sample(result?.next.logits ?? []);
  if (model.isEogToken(token)) break;
  tokens.push(token);
}
console.log(model.detokenize(tokens));
chain.dispose();
