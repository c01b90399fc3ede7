// Records answers for the replay: tsx bench/record.ts TARGET DRAFT [PROMPTS] [VOCABULARY] > recordings.jsonl
// The last is a file to write the target's vocabulary to, which fitting the memory needs.

import {writeFileSync} from "node:fs";
import {createSpeculativeSequence} from "foretoken";
import {type ControlledEvaluateInputItem, getLlama, LlamaChatSession, type Token} from "node-llama-cpp";
import {native} from "../lib/native.js";
import {BUILT_IN_PROMPTS, readPrompts} from "../lib/bench/prompts.js";

const [targetPath, draftPath, promptsPath = BUILT_IN_PROMPTS, vocabularyPath] = process.argv.slice(2);
if (!targetPath || !draftPath) throw new Error("Usage: record.ts TARGET DRAFT [PROMPTS]");

const llama = await getLlama();
const open = async (modelPath: string) =>
  (await llama.loadModel({modelPath})).createContext({contextSize: 2048, threads: llama.cpuMathCores});
const target = await createSpeculativeSequence(await open(targetPath), {draftModelPath: draftPath});
const draft = (await open(draftPath)).getSequence();

const {model: kind, tokens: texts, token_type: types} = target.model.fileInfo.metadata.tokenizer.ggml;
if (vocabularyPath) writeFileSync(vocabularyPath, JSON.stringify([kind, texts, types]));

/** What the target has ranked first after refuted tokens, each with the number of the answer's tokens before it. */
let [candidates, pushed] = [[] as unknown[], 0];
const {push, hearCandidates} = native.NativeSequence.prototype;
native.NativeSequence.prototype.push = function (tokens) {
  pushed += tokens.length;
  push.call(this, tokens);
};
native.NativeSequence.prototype.hearCandidates = function (ranked) {
  candidates.push([
    pushed,
    ranked.map(([after, token, probability]) => [after, token, Number(probability.toFixed(3))]),
  ]);
  hearCandidates.call(this, ranked);
};

for (const {id, category, text, history} of await readPrompts(promptsPath)) {
  let prompt: Token[] | undefined;
  [candidates, pushed] = [[], 0];
  const answer: Token[] = [];
  const session = new LlamaChatSession({contextSequence: target});
  if (history) session.setChatHistory(history);
  await session.prompt(text, {
    maxTokens: 96,
    onToken(tokens) {
      prompt ??= target.contextTokens.slice(0, target.nextTokenIndex - tokens.length + 1);
      answer.push(...tokens);
    },
  });
  if (!prompt) continue;

  const first = prompt.length - 1;
  const input = [...prompt, ...answer.slice(0, -1)].map<ControlledEvaluateInputItem>((token, index) =>
    index < first
      ? token
      : [token, {generateNext: {probabilities: true, options: {temperature: 1, topK: 1000, topP: 1}}}],
  );
  await draft.clearHistory();
  const choices = (await draft.controlledEvaluate(input))
    .slice(first)
    .map((output) =>
      [...(output?.next.probabilities ?? [])].slice(0, 3).map(([token, it]) => [token, Number(it.toFixed(3))]),
    );
  // An edit's text follows its instruction, and is what an app would give as the predicted output.
  const original = category === "edit" ? target.model.tokenize(text.slice(text.indexOf("\n\n") + 2)) : [];
  console.log(
    JSON.stringify({id, category, prompt, answer, guesses: choices.map(([top]) => top), choices, candidates, original}),
  );
}
