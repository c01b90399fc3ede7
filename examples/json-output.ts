// JSON that follows a schema. Drafts follow it too: tsx examples/json-output.ts TARGET [DRAFT]

import {createSpeculativeSequence} from "foretoken";
import {getLlama, LlamaChatSession} from "node-llama-cpp";

const [modelPath = "model.gguf", draftModelPath] = process.argv.slice(2);
const llama = await getLlama();
const model = await llama.loadModel({modelPath});
const context = await model.createContext({contextSize: 2048, threads: llama.cpuMathCores});
const session = new LlamaChatSession({contextSequence: await createSpeculativeSequence(context, {draftModelPath})});

const grammar = await llama.createGrammarForJsonSchema({
  type: "object",
  properties: {city: {type: "string"}, country: {type: "string"}, isCapital: {type: "boolean"}},
});
const answer = await session.prompt("Lisbon is the capital of Portugal. Describe it in JSON.", {grammar});
console.log(JSON.stringify(grammar.parse(answer)));
