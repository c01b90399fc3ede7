// A program for node-llama-cpp's own predictor, with one import changed: tsx examples/drop-in.ts TARGET DRAFT

import {DraftSequenceTokenPredictor} from "foretoken";
import {getLlama, LlamaChatSession} from "node-llama-cpp";

const [modelPath = "model.gguf", draftPath = "draft.gguf"] = process.argv.slice(2);
const llama = await getLlama();
const options = {contextSize: 2048, threads: llama.cpuMathCores};
const context = await (await llama.loadModel({modelPath})).createContext(options);
const draftContext = await (await llama.loadModel({modelPath: draftPath})).createContext(options);

const tokenPredictor = new DraftSequenceTokenPredictor(draftContext.getSequence(), {maxTokens: 8});
const session = new LlamaChatSession({contextSequence: context.getSequence({tokenPredictor})});
console.log(await session.prompt("What is the capital of France?", {maxTokens: 24}));
console.log(`The draft model has a context of ${tokenPredictor.draftSequence.context.contextSize} tokens.`);
