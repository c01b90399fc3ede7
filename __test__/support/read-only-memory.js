// Gives three answers with a memory whose file it cannot write, and prints their first drafted tokens.

import {AdaptiveTokenPredictor, openDraftMemory} from "foretoken";
import {modelOf, tiny} from "./models.js";

const model = await modelOf(tiny("llama"));
const targetSequence = (await model.createContext({contextSize: 256})).getSequence();
// Root may write to any file.
if (process.getuid() === 0) process.setuid(65_534);

const memory = await openDraftMemory({path: process.argv[2], maxTokens: 500});
const predictor = new AdaptiveTokenPredictor({memory});
for (let answer = 0; answer < 3; answer++) {
  await predictor.reset({targetSequence, stateTokens: model.tokenize("The vault opens with seven")});
  const tokens = (await predictor.predictTokens()).slice(0, 1);
  console.log(model.detokenize(tokens));
  predictor.pushTokens(tokens);
  predictor.stop();
}
for (const failing of [memory.add("text"), memory.clear()]) console.log(await failing.catch(({code}) => code));
