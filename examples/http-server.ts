// A server that takes a sequence for each request: tsx examples/http-server.ts TARGET [DRAFT]
// With PORT set, it serves until it is stopped. Otherwise it asks itself a few questions at once, and ends.

import {once} from "node:events";
import {createServer, type IncomingMessage, type ServerResponse} from "node:http";
import type {AddressInfo} from "node:net";
import {json} from "node:stream/consumers";
import {enableSpeculation, predictorOf} from "foretoken";
import {getLlama, LlamaChatSession} from "node-llama-cpp";

const [LONGEST_BODY_BYTES, SEQUENCES, LONGEST_QUEUE] = [4096, 2, 32];
const systemPrompt = "You are a geography teacher. Answer in one short sentence, and never make anything up.";

const [modelPath = "model.gguf", draftModelPath] = process.argv.slice(2);
const llama = await getLlama();
// The draft model is loaded once, and requests that overlap draft together. The system prompt is read only once, so a
// request's speed shows what others have asked: leave promptCache out if your users must not learn that.
await enableSpeculation(llama, {draftModelPath, promptCache: true});
const model = await llama.loadModel({modelPath});
const context = await model.createContext({contextSize: 2048, sequences: SEQUENCES, threads: llama.cpuMathCores});

const waiting: (() => void)[] = [];
let running = 0;

/** Runs `work` once a sequence is free, in the order of arrival. */
async function inTurn(work: () => Promise<unknown>): Promise<void> {
  if (running < SEQUENCES) running++;
  else await new Promise<void>((start) => waiting.push(start));
  await work().finally(() => (waiting.shift() ?? (() => running--))());
}

async function answer(prompt: string, prediction: string | undefined, signal: AbortSignal) {
  signal.throwIfAborted();
  const contextSequence = context.getSequence();
  // Disposing it also stops a long prompt that is still being read.
  let disposal: unknown;
  const dispose = () => (disposal ??= contextSequence.dispose());
  signal.addEventListener("abort", dispose);
  try {
    const predictor = predictorOf(contextSequence);
    predictor?.setPredictedOutput(prediction);
    const text = await new LlamaChatSession({contextSequence, systemPrompt}).prompt(prompt, {maxTokens: 64, signal});
    const {tokens, cachedTokens, acceptedPredictionTokens, rejectedPredictionTokens} = predictor?.stats.lastTurn ?? {};
    return {text, usage: {tokens, cachedTokens, acceptedPredictionTokens, rejectedPredictionTokens}};
  } finally {
    await dispose();
  }
}

async function serve(request: IncomingMessage, response: ServerResponse): Promise<unknown> {
  const send = (status: number, body: object) =>
    response.writeHead(status, {"content-type": "application/json"}).end(`${JSON.stringify(body)}\n`);
  if (!(Number(request.headers["content-length"]) <= LONGEST_BODY_BYTES))
    return send(413, {error: `POST at most ${LONGEST_BODY_BYTES} bytes.`});
  const {prompt, prediction} = Object(await json(request).catch(() => ({})));
  if (typeof prompt !== "string" || typeof (prediction ?? "") !== "string")
    return send(400, {error: 'POST JSON with a text as "prompt", and maybe one as "prediction".'});
  if (waiting.length >= LONGEST_QUEUE) return send(503, {error: "Busy. Try again."});

  const gone = new AbortController();
  response.on("close", () => gone.abort());
  return inTurn(async () => send(200, await answer(prompt, prediction ?? undefined, gone.signal)));
}

const server = createServer((request, response) => serve(request, response).catch(() => response.destroy()));
await once(server.listen(Number(process.env.PORT ?? 0), "127.0.0.1"), "listening");
const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

if (process.env.PORT) {
  console.log(`Try: curl ${url} --json '{"prompt": "What is the capital of France?"}'`);
} else {
  const ask = async (country: string) => {
    const body = {prompt: `What is the capital of ${country}?`, prediction: `The capital of ${country} is`};
    process.stdout.write(await (await fetch(url, {method: "POST", body: JSON.stringify(body)})).text());
  };
  await Promise.all(["France", "Italy", "Spain"].map(ask));
  server.close();
}
