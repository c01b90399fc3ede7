// A predictor from a Vertex AI SpeculativeDecodingSpec: tsx examples/vertex-spec.ts TARGET [DRAFT]

import {createSpeculativeSequence, createTokenPredictor} from "foretoken";
import {getLlama, LlamaCompletion} from "node-llama-cpp";

const [modelPath = "model.gguf", draftModel] = process.argv.slice(2);
const tokenPredictor = await createTokenPredictor(
  draftModel
    ? {speculativeTokenCount: 7, draftModelSpeculation: {draftModel}}
    : {speculative_token_count: "7", ngram_speculation: {ngram_size: 2}},
);

const llama = await getLlama();
const model = await llama.loadModel({modelPath});
const context = await model.createContext({contextSize: 2048, threads: llama.cpuMathCores});
const completion = new LlamaCompletion({contextSequence: await createSpeculativeSequence(context, {tokenPredictor})});
console.log(await completion.generateCompletion("Monday, Tuesday, Wednesday,", {maxTokens: 12}));
