import {join} from "node:path";
import {AdaptiveTokenPredictor} from "foretoken";
import {scratchFolder, sequenceOf, tiny} from "./models.js";

export const SECRET = "The vault opens with seven turns to the left and two to the right.";

export const newPath = (t) => join(scratchFolder(t), "drafts é.bin");

/** What is drafted after a text's first words. The target only lends its vocabulary. */
export async function recalled(t, memory, start, model = tiny("llama")) {
  const [predictor, targetSequence] = [new AdaptiveTokenPredictor({memory}), await sequenceOf(t, model)];
  await predictor.reset({targetSequence, stateTokens: targetSequence.model.tokenize(start)});
  await predictor.predictTokens();
  const tokens = predictor.lastDraft.filter(({source}) => source === "memory").map(({token}) => token);
  return targetSequence.model.detokenize(tokens);
}

export const knowsSecret = async (t, memory, model) =>
  (await recalled(t, memory, "The vault opens with seven", model)).startsWith(" turns to");
