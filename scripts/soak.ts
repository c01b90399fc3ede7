// `npm run soak [-- ROUNDS [TARGET DRAFT]]`: random use for a long time. Fails if memory or threads grow, or the
// event loop stalls. By default it runs on the tiny models that `npm test` makes. It counts threads as Linux shows them.

import assert from "node:assert/strict";
import {readdirSync} from "node:fs";
import {join} from "node:path";
import {monitorEventLoopDelay} from "node:perf_hooks";
import {setTimeout} from "node:timers/promises";
import {
  createSpeculativeSequence,
  DraftSequenceTokenPredictor,
  loadDraftSequence,
  NgramTokenPredictor,
} from "foretoken";
import {ChatMLChatWrapper, getLlama, LlamaChatSession, LlamaLogLevel, LlamaModel, type Token} from "node-llama-cpp";
import {modelsFolder} from "./places.js";

const MOST_GROWTH_MIB = 40;
const MOST_DELAY_MS = 10;
const WORDS = "the a cat dog sat ran on under mat tree and then 1 2 3 , .".split(" ");

// When a chat outgrows its context, the host tokenizes the history many times in a row. Without a cache, that alone
// stalls the event loop for longer than the limit.
const tokenize = Reflect.get(LlamaModel.prototype, "tokenize");
const tokenized = new Map<string, Token[]>();
LlamaModel.prototype.tokenize = function (this: LlamaModel, ...parameters: unknown[]) {
  const key = JSON.stringify(parameters);
  const tokens: Token[] = tokenized.get(key) ?? Reflect.apply(tokenize, this, parameters);
  tokenized.set(key, tokens);
  return [...tokens];
};

const tiny = join(modelsFolder, "tiny", "llama.gguf");
const [roundsText = "2000", modelPath = tiny, draftModelPath = tiny] = process.argv.slice(2);
const rounds = Number(roundsText);
const llama = await getLlama({logLevel: LlamaLogLevel.error});
const model = await llama.loadModel({modelPath});
const context = await model.createContext({contextSize: 256, threads: llama.cpuMathCores});

let seed = 1;
const below = (limit: number) => (seed = (seed * 48_271) % 2_147_483_647) % limit;

async function openSequence() {
  const kind = below(4);
  if (kind === 0) return createSpeculativeSequence(context, {draftModelPath});
  if (kind === 1) return context.getSequence({tokenPredictor: new NgramTokenPredictor()});
  const draft = await loadDraftSequence({modelPath: draftModelPath, contextSize: 64 + below(200)});
  const tokenPredictor = new DraftSequenceTokenPredictor(draft, {minTokens: 1 + below(6), minConfidence: 0});
  const sequence = await createSpeculativeSequence(context, {tokenPredictor});
  sequence.onDispose.createOnceListener(() => void draft.dispose());
  return sequence;
}

const openChat = async () =>
  new LlamaChatSession({
    contextSequence: await openSequence(),
    chatWrapper: new ChatMLChatWrapper(),
    systemPrompt: "Hi.",
  });

async function sample() {
  globalThis.gc?.();
  await setTimeout(100);
  return {mib: Math.round(process.memoryUsage.rss() / 2 ** 20), threads: readdirSync("/proc/self/task").length};
}

const delay = monitorEventLoopDelay({resolution: 1});
const samples = [];
let session = await openChat();
let accepted = 0;
delay.enable();
for (let round = 1; round <= rounds; round++) {
  if (below(8) === 0) {
    accepted += session.sequence.tokenPredictions.used;
    await session.sequence.dispose();
    session = await openChat();
  }
  if (below(4) === 0) session.setChatHistory(session.getChatHistory().toSpliced(1, 2));
  const prompt = Array.from({length: 1 + below(20)}, () => WORDS[below(WORDS.length)]).join(" ");
  const signal = below(4) === 0 ? AbortSignal.timeout(below(20)) : undefined;
  await session.prompt(prompt, {maxTokens: 1 + below(24), signal, temperature: below(2)}).catch((error: unknown) => {
    if (error !== signal?.reason) throw error;
  });
  if (round % Math.ceil(rounds / 10) === 0) {
    samples.push(await sample());
    console.log(`Round ${round}: ${samples.at(-1)?.mib} MiB, ${samples.at(-1)?.threads} threads`);
  }
}

const p99 = delay.percentile(99) / 1e6;
console.log(`${accepted} drafted tokens used. Event-loop delay: ${p99.toFixed(1)} ms at p99.`);
const [early, late] = [samples.slice(0, 5), samples.slice(5)];
const growth = (key: "mib" | "threads") =>
  Math.max(...late.map((it) => it[key])) - Math.max(...early.map((it) => it[key]));
assert.ok(growth("mib") <= MOST_GROWTH_MIB, "Memory grows.");
// tokio starts a thread for each job or load, and ends idle ones.
assert.ok(growth("threads") <= 3, "The number of threads grows.");
assert.ok(p99 < MOST_DELAY_MS, "The event loop stalls.");
