// Cases that `foretoken bench` does not cover: tsx bench/scenarios.ts json|concurrent TARGET DRAFT [RUNS]

import {type LlamaContext, LlamaChatSession, type LlamaContextSequence} from "node-llama-cpp";
import {Stopwatch, tokensPerSecond} from "../lib/bench/measure.js";
import {loadTarget} from "../lib/cli/models.js";
import {createSpeculativeSequence} from "../lib/index.js";

type Open = (context: LlamaContext) => Promise<LlamaContextSequence>;

const [scenario, targetPath, draftModelPath, runs = "3"] = process.argv.slice(2);
if (!targetPath || !draftModelPath) throw new Error("Usage: scenarios.ts json|concurrent TARGET DRAFT [RUNS]");
const model = await loadTarget(targetPath, {});

/** Tokens per second after the first, under a JSON schema. */
async function json(open: Open) {
  const city = {
    type: "object",
    properties: {name: {type: "string"}, country: {type: "string"}, population: {type: "integer"}},
  } as const;
  const grammar = await model.llama.createGrammarForJsonSchema({type: "array", items: city, minItems: 4});
  const context = await model.createContext({contextSize: 2048});
  const session = new LlamaChatSession({contextSequence: await open(context)});
  const stopwatch = new Stopwatch();
  const options = {grammar, maxTokens: 96, onToken: (tokens: unknown[]) => stopwatch.tick(tokens.length)};
  const texts = [
    await session.prompt("List four European capitals with their countries and populations, in JSON.", options),
  ];
  await context.dispose();
  return {texts, speed: tokensPerSecond(stopwatch.read())};
}

/** Tokens per second of eight chats at once, their prompts included. */
async function concurrent(open: Open) {
  const topics = ["tides", "bread", "chess", "bees", "glass", "trains", "maps", "violins"];
  const context = await model.createContext({contextSize: 512, sequences: topics.length});
  const sequences = await Promise.all(topics.map(() => open(context)));
  const sessions = sequences.map((contextSequence) => new LlamaChatSession({contextSequence, systemPrompt: ""}));
  const start = performance.now();
  const texts = await Promise.all(
    sessions.map((session, index) => session.prompt(`Tell me about ${topics[index]}.`, {maxTokens: 32})),
  );
  const laterTokens = sequences.reduce((sum, {tokenMeter}) => sum + tokenMeter.usedOutputTokens, 0);
  const speed = tokensPerSecond({laterTokens, laterMs: performance.now() - start});
  await context.dispose();
  return {texts, speed};
}

const measure = scenario === "json" ? json : concurrent;
for (let run = 0; run < Number(runs); run++) {
  const plain = await measure(async (context) => context.getSequence());
  const ours = await measure((context) => createSpeculativeSequence(context, {draftModelPath}));
  const same = ours.texts.filter((text, index) => text === plain.texts[index]).length;
  const speeds = `${plain.speed.toFixed(1)} and ${ours.speed.toFixed(1)} tokens/s`;
  console.log(`${(ours.speed / plain.speed).toFixed(2)}× (${speeds}), ${same} of ${plain.texts.length} texts the same`);
}
