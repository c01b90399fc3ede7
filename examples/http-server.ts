// A server that takes a sequence for each request: tsx examples/http-server.ts TARGET [DRAFT]
// With PORT set, it serves until it is stopped. Otherwise it asks itself two questions at once, and ends.

import {once} from "node:events";
import {createServer, type IncomingMessage, type ServerResponse} from "node:http";
import type {AddressInfo} from "node:net";
import {text} from "node:stream/consumers";
import {enableSpeculation} from "foretoken";
import {getLlama, LlamaChatSession} from "node-llama-cpp";

const LONGEST_PROMPT_BYTES = 4096;

const [modelPath = "model.gguf", draftModelPath] = process.argv.slice(2);
const llama = await getLlama();
const model = await llama.loadModel({modelPath});
const context = await model.createContext({contextSize: 2048, sequences: 4, threads: llama.cpuMathCores});
// The draft model is loaded once, and requests that overlap draft together.
await enableSpeculation(context, {draftModelPath});

async function answer(request: IncomingMessage, response: ServerResponse): Promise<unknown> {
  if (!(Number(request.headers["content-length"]) <= LONGEST_PROMPT_BYTES))
    return response.writeHead(413).end(`POST a prompt of at most ${LONGEST_PROMPT_BYTES} bytes.\n`);
  const prompt = await text(request);
  if (context.sequencesLeft === 0) return response.writeHead(503).end("Busy. Try again.\n");

  const [contextSequence, gone] = [context.getSequence(), new AbortController()];
  response.on("close", () => gone.abort());
  response.setHeader("content-type", "text/plain; charset=utf-8");
  try {
    const options = {maxTokens: 64, signal: gone.signal, onTextChunk: (chunk: string) => response.write(chunk)};
    await new LlamaChatSession({contextSequence}).prompt(prompt, options);
  } finally {
    await contextSequence.dispose();
  }
  return response.end();
}

const server = createServer((request, response) => answer(request, response).catch(() => response.destroy()));
await once(server.listen(Number(process.env.PORT ?? 0), "127.0.0.1"), "listening");
const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

if (process.env.PORT) {
  console.log(`Try: curl ${url} --data "What is the capital of France?"`);
} else {
  const ask = async (body: string) => console.log(await (await fetch(url, {method: "POST", body})).text());
  await Promise.all(["France", "Italy"].map((country) => ask(`What is the capital of ${country}?`)));
  server.close();
}
