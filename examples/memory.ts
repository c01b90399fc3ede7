// The second answer is drafted from the first, though it is another sequence's: tsx examples/memory.ts TARGET

import {createSpeculativeSequence, openDraftMemory} from "foretoken";
import {getLlama, LlamaChatSession} from "node-llama-cpp";

const [modelPath = "model.gguf"] = process.argv.slice(2);
const llama = await getLlama();
const model = await llama.loadModel({modelPath});
const context = await model.createContext({contextSize: 2048, threads: llama.cpuMathCores});
// With {path: "drafts.bin"} it would last from one run to the next.
const memory = await openDraftMemory();

for (let request = 0; request < 2; request++) {
  const contextSequence = await createSpeculativeSequence(context, {memory});
  await new LlamaChatSession({contextSequence}).prompt("Why is the sea salty?", {maxTokens: 30});
  const {tokens, passes} = contextSequence.tokenPredictor.stats.lastAnswer ?? {};
  console.log(`${tokens} tokens in ${passes} passes.`);
  await contextSequence.dispose();
}
await memory.dispose();
