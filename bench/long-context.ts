// Questions about one long text: tsx bench/long-context.ts TARGET DRAFT PROMPTS
// The prompts should start alike. Each arm keeps its sequence, so only the first request reads the text.

import {measure, tokensPerSecond} from "../lib/bench/measure.js";
import {readPrompts} from "../lib/bench/prompts.js";
import {loadTarget} from "../lib/cli/models.js";
import {createSpeculativeSequence} from "../lib/index.js";

const [targetPath, draftModelPath, promptsPath] = process.argv.slice(2);
if (!targetPath || !draftModelPath || !promptsPath) throw new Error("Usage: long-context.ts TARGET DRAFT PROMPTS");

const setup = {model: await loadTarget(targetPath, {}), contextSize: 4608, promptOptions: {maxTokens: 96}};
const open = () => setup.model.createContext({contextSize: setup.contextSize});
const plainSequence = (await open()).getSequence();
const sequence = await createSpeculativeSequence(await open(), {draftModelPath});

for (const {id, text} of await readPrompts(promptsPath)) {
  const plain = await measure(plainSequence, setup, text);
  const ours = await measure(sequence, setup, text);
  const row = {
    id,
    promptTokens: ours.promptTokens.length,
    tokens: ours.answerTokens.length,
    plainSpeed: tokensPerSecond(plain),
    speedUp: tokensPerSecond(ours) / tokensPerSecond(plain),
    firstTokenRatio: ours.firstTokenMs / plain.firstTokenMs,
    totalRatio: ours.totalMs / plain.totalMs,
    draftingMsSoFar: sequence.tokenPredictor.stats.draftingMs,
    isSameText: ours.text === plain.text,
  };
  console.log(JSON.stringify(row));
}
