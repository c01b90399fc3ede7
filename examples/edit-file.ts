// Edits a file, telling the predictor that the answer will mostly be that file: tsx examples/edit-file.ts TARGET

import {createSpeculativeSequence} from "foretoken";
import {getLlama, LlamaChatSession} from "node-llama-cpp";

const file = `def total(prices):
    result = 0
    for price in prices:
        result += price
    return result
`;

const [modelPath = "model.gguf"] = process.argv.slice(2);
const llama = await getLlama();
const model = await llama.loadModel({modelPath});
const context = await model.createContext({contextSize: 2048, threads: llama.cpuMathCores});
const contextSequence = await createSpeculativeSequence(context);

contextSequence.tokenPredictor.setPredictedOutput(file);
const session = new LlamaChatSession({contextSequence});
const prompt = `Rename the function to add_up. Reply with the code only.\n\n${file}`;
console.log(await session.prompt(prompt, {maxTokens: 48}));

const {accepted} = contextSequence.tokenPredictor.stats.bySource.predictedOutput;
console.log(`${accepted} tokens came from the predicted output.`);
