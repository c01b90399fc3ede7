// A chat of two turns: tsx examples/chat.ts TARGET [DRAFT]

import {createSpeculativeSequence} from "foretoken";
import {getLlama, LlamaChatSession} from "node-llama-cpp";

const [modelPath = "model.gguf", draftModelPath] = process.argv.slice(2);
const llama = await getLlama();
const model = await llama.loadModel({modelPath});
const context = await model.createContext({contextSize: 2048, threads: llama.cpuMathCores});

const contextSequence = await createSpeculativeSequence(context, {draftModelPath});
const session = new LlamaChatSession({contextSequence});
console.log(await session.prompt("What is the capital of France?", {maxTokens: 24}));
console.log(await session.prompt("And what is the capital of Italy?", {maxTokens: 24}));

const {accepted, drafted} = contextSequence.tokenPredictor.stats;
console.log(`${accepted} of ${drafted} drafted tokens were accepted.`);
