// `foretoken/register` in apps that know nothing of it.

import assert from "node:assert/strict";
import {existsSync, mkdirSync, symlinkSync, writeFileSync} from "node:fs";
import {join} from "node:path";
import {test} from "node:test";
import {DRAFT, embedder, scratchFolder, SMALL, tiny} from "./support/models.js";
import {CPU_BUILD} from "./support/platform.js";
import {inCheckout, runNode} from "./support/process.js";

const PRELUDE = `import * as host from "node-llama-cpp";
const llama = await host.getLlama({gpu: ${JSON.stringify(CPU_BUILD)}, maxThreads: 2, logLevel: "disabled"});
const contextOf = async (modelPath = ${JSON.stringify(tiny("llama"))}) =>
  (await llama.loadModel({modelPath})).createContext({contextSize: 256});
async function statsAfter(sequence) {
  let count = 0;
  for await (const _ of sequence.evaluate(Array.from({length: 60}, (_, at) => 500 + at))) if (++count === 8) break;
  const stats = sequence.tokenPredictor?.stats;
  await sequence.dispose();
  return stats;
}
const print = (value) => console.log(JSON.stringify(value ?? null));
`;

/** Runs `app.mjs` among these files, in a folder that has the packages installed. */
async function runApp(t, files, env = {}, flags = ["--import", "foretoken/register"]) {
  const cwd = scratchFolder(t);
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(inCheckout(""), join(cwd, "node_modules/foretoken"));
  for (const name of ["node-llama-cpp", "@langchain"])
    symlinkSync(inCheckout(`node_modules/${name}`), join(cwd, "node_modules", name));
  for (const [name, code] of Object.entries(files)) writeFileSync(join(cwd, name), code);
  const {code, stdout, stderr} = await runNode([...flags, "app.mjs"], {cwd, env});
  assert.equal(code, 0, stderr);
  return {printed: stdout.trim().split("\n").map(JSON.parse), stderr, cwd};
}

const SIMPLE = `${PRELUDE} print(await statsAfter((await contextOf()).getSequence()));`;

test("an app gets the loop, and hears of it only if it asks", async (t) => {
  const quiet = await runApp(t, {"app.mjs": SIMPLE});
  assert.deepEqual([quiet.printed[0].loop, quiet.stderr], ["foretoken", ""]);
  const {stderr} = await runApp(t, {"app.mjs": SIMPLE}, {FORETOKEN_VERBOSE: "1"});
  assert.match(stderr, /^foretoken: "llama.gguf" runs on .+ kernels, drafts from text\..*\n$/);
});

test("the environment gives a draft model, a memory and the prompt cache", async (t) => {
  const app = `${PRELUDE} const context = await contextOf();
    await statsAfter(context.getSequence());
    print(await statsAfter(context.getSequence()));`;
  const env = {FORETOKEN_DRAFT_MODEL: tiny("llama"), FORETOKEN_MEMORY: "memory.bin", FORETOKEN_PROMPT_CACHE: "1"};
  const {printed, cwd} = await runApp(t, {"app.mjs": app}, env);
  assert.deepEqual([printed[0].backend, printed[0].lastAnswer.cachedTokens], ["native", 59]);
  assert.ok(existsSync(join(cwd, "memory.bin")));
});

test("wrong settings cost a warning each, and never the app", async (t) => {
  const env = {FORETOKEN_DRAFT_MODEL: "nowhere.gguf", FORETOKEN_MEMORY: "app.mjs"};
  const {printed, stderr} = await runApp(t, {"app.mjs": SIMPLE}, env);
  assert.equal(printed[0].loop, "foretoken");
  assert.match(stderr, /FORETOKEN_DRAFT_MODEL is ignored.+no such file.+FORETOKEN_MEMORY is ignored/s);
});

test("it reaches worker threads, and child processes through NODE_OPTIONS", async (t) => {
  const app = `import {execFileSync} from "node:child_process";
    import {Worker} from "node:worker_threads";
    execFileSync(process.execPath, ["other.mjs"], {stdio: "inherit"});
    new Worker(new URL("other.mjs", import.meta.url));`;
  const files = {"app.mjs": app, "other.mjs": `${SIMPLE} await llama.dispose();`};
  const {printed} = await runApp(t, files, {NODE_OPTIONS: "--import foretoken/register"}, []);
  assert.deepEqual(
    printed.map((stats) => stats?.loop),
    ["foretoken", "foretoken"],
  );
});

test("an app's own calls take its place, and a context that drafts is left alone", async (t) => {
  const app = `${PRELUDE} import * as ours from "foretoken";
    print(await statsAfter(await ours.createSpeculativeSequence(await contextOf(), {kernels: false})));
    for (const {DraftSequenceTokenPredictor} of [ours, host]) {
      const draft = (await contextOf()).getSequence();
      const tokenPredictor = new DraftSequenceTokenPredictor(draft);
      await statsAfter((await contextOf()).getSequence({tokenPredictor}));
      print(draft.tokenPredictor === undefined);
    }
    await ours.enableSpeculation(llama, {draftModelPath: ${JSON.stringify(tiny("llama"))}});
    print(await statsAfter((await contextOf()).getSequence()));`;
  const {printed, stderr} = await runApp(t, {"app.mjs": app});
  const [own, ourDraftIsPlain, hostDraftIsPlain, enabled] = printed;
  assert.deepEqual(
    [own.kernels, ourDraftIsPlain, hostDraftIsPlain, enabled.backend, stderr],
    ["host", true, true, "native", ""],
  );
});

test("LangChain.js chats and embeds under it", async (t) => {
  const app = `import {ChatLlamaCpp} from "@langchain/community/chat_models/llama_cpp";
    import {LlamaCppEmbeddings} from "@langchain/community/embeddings/llama_cpp";
    const chat = await ChatLlamaCpp.initialize({modelPath: ${JSON.stringify(SMALL)}, contextSize: 512, maxTokens: 12});
    const {content} = await chat.invoke("What is the capital of France?");
    await LlamaCppEmbeddings.initialize({modelPath: ${JSON.stringify(embedder("Q8_0"))}});
    console.log(JSON.stringify([content, chat._session.sequence.tokenPredictor.stats.loop]));`;
  const {printed, stderr} = await runApp(t, {"app.mjs": app}, {FORETOKEN_VERBOSE: "1"});
  assert.match(printed[0].join(), /Paris.*,foretoken/);
  assert.match(stderr, /"all-MiniLM-L6-v2-Q8_0.gguf" runs on/);
});

test("the host's own chat command runs under it, with its test of a binary", async () => {
  const cli = inCheckout("node_modules/node-llama-cpp/dist/cli/cli.js");
  const options = ["--prompt", "What is the capital of France?", "--maxTokens", "12", "--contextSize", "512"];
  const {stdout, stderr} = await runNode([cli, "chat", SMALL, ...options, "--noHistory"], {
    env: {NODE_OPTIONS: "--import foretoken/register", FORETOKEN_VERBOSE: "1", FORETOKEN_DRAFT_MODEL: DRAFT},
  });
  assert.match(stdout, /Paris/, stderr);
  assert.equal(stderr.match(/foretoken: .+ drafts from text and a draft model/g)?.length, 1, stderr);
});
