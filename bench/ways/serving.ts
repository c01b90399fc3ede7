// A server's use: a new sequence for each request, and several requests at once.

import {enableSpeculation} from "foretoken";
import {LlamaChatSession, type LlamaContext} from "node-llama-cpp";
import {type Case, generate, timed} from "./case.js";
import {ledger, QUESTIONS} from "./texts.js";

/** Returns the number of tokens. */
async function serve(
  context: LlamaContext,
  question: string,
  maxTokens: number,
  systemPrompt = "Be helpful.",
): Promise<number> {
  const contextSequence = context.getSequence();
  await new LlamaChatSession({contextSequence, systemPrompt}).prompt(question, {maxTokens});
  await contextSequence.dispose();
  return contextSequence.tokenMeter.usedOutputTokens;
}

const sum = (counts: number[]) => counts.reduce((total, count) => total + count, 0);

const chats = (count: number): Case => ({
  name: `${count} chats at once`,
  async run({files, model}, withForetoken) {
    const context = await (await model(files.target)).createContext({contextSize: 512, sequences: count});
    if (withForetoken) await enableSpeculation(context, {draftModelPath: files.draft});
    let tokens = 0;
    const {ms} = await timed(
      async () => (tokens = sum(await Promise.all(QUESTIONS.slice(0, count).map((text) => serve(context, text, 96))))),
    );
    await context.dispose();
    return {ms, laterMs: ms, tokens};
  },
});

const hybridChats = (count: number): Case => ({
  name: `${count} chats at once on a hybrid with its MTP head`,
  async run({files, model}, withForetoken) {
    const loaded = await model(files.hybrid);
    const speculation = withForetoken ? await enableSpeculation(loaded) : undefined;
    const context = await loaded.createContext({contextSize: 512, sequences: count});
    const prompts = QUESTIONS.slice(0, count).map((text) => loaded.tokenize(text));
    const timing = await timed(() => Promise.all(prompts.map((prompt) => generate(context.getSequence(), prompt, 64))));
    await Promise.all([context.dispose(), speculation?.dispose()]);
    return timing;
  },
});

/** From the call, through loading the model, to the end of its first answer. */
const enabledLlama = (maxTokens: number): Case => ({
  name: `an enabled Llama, ${maxTokens} tokens`,
  async run({files, model}, withForetoken) {
    const {llama} = await model(files.target);
    const start = performance.now();
    const speculation = withForetoken ? await enableSpeculation(llama, {draftModelPath: files.draft}) : undefined;
    const loaded = await llama.loadModel({modelPath: files.target});
    await serve(await loaded.createContext({contextSize: 2048}), `${ledger(maxTokens >> 5)}${QUESTIONS[4]}`, maxTokens);
    const ms = performance.now() - start;
    await Promise.all([loaded.dispose(), speculation?.dispose()]);
    return {ms};
  },
});

const poorDraft = (threads: number | undefined): Case => ({
  name: `short requests, poor draft${threads ? ", one thread" : ""}`,
  async run({files, model}, withForetoken) {
    const context = await (await model(files.medium)).createContext({contextSize: 512, threads});
    if (withForetoken) await enableSpeculation(context, {draftModelPath: files.draft});
    for (const text of QUESTIONS.slice(0, 4)) await serve(context, text, 28);
    const timing = await timed(async () => {
      for (const text of QUESTIONS.slice(4)) await serve(context, text, 28);
    });
    await context.dispose();
    return timing;
  },
});

/** The second request behind a system prompt, up to its first token. */
const cachedPrompt = (tokens: number, file: "target" | "hybrid"): Case => ({
  name: `prompt cache, ${tokens} tokens${file === "hybrid" ? ", hybrid" : ""}`,
  async run({files, model}, withForetoken) {
    const loaded = await model(files[file]);
    const context = await loaded.createContext({contextSize: 2048});
    if (withForetoken) await enableSpeculation(context, {promptCache: true});
    const systemPrompt = loaded.detokenize(loaded.tokenize(ledger(60)).slice(0, tokens));
    if (withForetoken) await serve(context, "What came first?", 1, systemPrompt);
    const timing = await timed(() => serve(context, "Which ship needs a repair?", 1, systemPrompt));
    await context.dispose();
    return timing;
  },
});

export const SERVING = [
  ...[24, 128].map(enabledLlama),
  ...[2, 4, 8].map(chats),
  ...[2, 4].map(hybridChats),
  poorDraft(undefined),
  poorDraft(1),
  cachedPrompt(100, "target"),
  cachedPrompt(1000, "target"),
  cachedPrompt(1000, "hybrid"),
];
