import assert from "node:assert/strict";
import {once} from "node:events";
import {readdirSync, readFileSync, writeFileSync} from "node:fs";
import {createServer} from "node:http";
import {join} from "node:path";
import {createInterface} from "node:readline";
import {PassThrough} from "node:stream";
import {json} from "node:stream/consumers";
import {test} from "node:test";
import {summarize} from "../dist/bench/summary.js";
import {advice} from "../dist/cli/advice.js";
import {messagesOf} from "../dist/cli/messages.js";
import {DRAFT, GPT2, MODELS, scratchFolder, SMALL, tiny, withHeads} from "./support/models.js";
import {inCheckout, runNode} from "./support/process.js";

const MAIN = inCheckout("dist/cli/main.js");
const foretoken = (parameters, options) => runNode([MAIN, ...parameters], options);
const RANDOM = tiny("llama");
const CONTROL = /(?![\n\t])\p{Cc}/u;

function fileWith(t, content) {
  const path = join(scratchFolder(t), "file");
  writeFileSync(path, content, {mode: 0o755});
  return path;
}

test("--help and --version", async () => {
  assert.match((await foretoken(["--help"])).stdout, /chat.+check.+bench/s);
  assert.match((await foretoken(["bench", "--help"])).stdout, /--svg/);
  assert.equal(
    (await foretoken(["--version"])).stdout,
    `${JSON.parse(readFileSync(inCheckout("package.json"), "utf8")).version}\n`,
  );
});

test("a mistake gives one clear line and exit code 1", async (t) => {
  for (const [parameters, message] of [
    [[], /Name a command/],
    [["chta"], /no command "chta"/],
    [["check"], /takes a target/],
    [["chat", RANDOM, "--colour"], /Unknown option '--colour'/],
    [["chat", "no\u001B[2Jwhere.gguf"], /no\[2Jwhere.gguf does not exist/],
    [["chat", fileWith(t, "text")], /Cannot load/],
    [["bench", RANDOM, "--runs", "0"], /--runs must be/],
    [["bench", RANDOM, "--arms", "drop-in"], /needs a draft model/],
    [["bench", RANDOM, "--prompts", fileWith(t, '{"turns": ["a"]}\r\n\r\n{"turns": 3}')], /Line 3 of/],
    [["bench", RANDOM, "--prompts", fileWith(t, Buffer.from('\uFEFF{"turns": ["a"]}', "utf16le"))], /UTF-8/],
    [["check", RANDOM, tiny("unreadable")], /draft's tokens cannot be read as text/],
    [
      ["bench", RANDOM, "--prompts", fileWith(t, "Hi\n" + "word ".repeat(3000))],
      /line 2 has 30\d\d tokens.+--context-size/,
    ],
    [["bench", RANDOM, "--server", "localhost:8080"], /--server must be a URL/],
    [["chat", RANDOM, "--memory", fileWith(t, "text")], /not a draft memory/],
  ]) {
    const {code, stdout, stderr} = await foretoken(parameters);
    const lines = stderr.split("\n").filter((line) => line !== "" && !line.startsWith("Loading"));
    assert.deepEqual([code, stdout, lines.length], [1, "", 1], stderr);
    assert.match(lines[0], message);
  }
});

test("chat answers each piped line, without colour, and reports speed and acceptance", async () => {
  const input = "What is the capital of France?\r\n\nAnd the capital of Italy?\n";
  const {code, stdout, stderr} = await foretoken(["chat", SMALL, DRAFT, "--max-tokens", "12"], {
    input,
    env: {CI: "true"},
  });
  assert.equal(code, 0);
  assert.match(stdout, /Paris.*Rome/s);
  assert.doesNotMatch(stdout + stderr, CONTROL);
  assert.equal(stderr.match(/tokens\/s, (\d+ of \d+ drafted|nothing drafted)/g).length, 2);
});

test("chat colours a terminal by source unless NO_COLOR is set, and passes on no control character", async () => {
  const input = "Repeat this sentence: The harbour lights went out one by one, and the boats came home.";
  const chat = (NO_COLOR) =>
    runNode([inCheckout("__test__/support/unruly-cli.js"), "chat", SMALL, "--max-tokens", "30"], {
      input,
      env: {NO_COLOR, TERM: "xterm"},
    });
  assert.ok((await chat("")).stdout.includes("\u001B[36m"));
  const {stdout} = await chat("1");
  assert.match(stdout, /\]0;x/);
  assert.doesNotMatch(stdout, CONTROL);
});

test("chat takes a pasted block as one message, and a system prompt", async () => {
  const input = new PassThrough();
  const messages = messagesOf(createInterface({input, output: new PassThrough(), terminal: true}))[
    Symbol.asyncIterator
  ]();
  input.write("def f():\r\n    return 1\r\n");
  assert.equal((await messages.next()).value, "def f():\n    return 1");
  input.end("Thanks\r");
  assert.equal((await messages.next()).value, "Thanks");

  const system = ["--system", "Your name is Quillon. Always say your name."];
  const {stdout} = await foretoken(["chat", SMALL, ...system, "--max-tokens", "20"], {input: "What is your name?"});
  assert.match(stdout, /Quillon/);
});

test("Ctrl-C ends a piped chat with the usual code", async () => {
  const {code} = await foretoken(["chat", RANDOM], {
    input: "Hi\n",
    onOutput: (child) => child.killed || child.kill("SIGINT"),
  });
  assert.equal(code, 130);
});

test("check says how each draft fits, ranks them with no draft model among them, and prints the code", async () => {
  const {code, stdout} = await foretoken(["check", RANDOM, DRAFT, tiny("renamed"), GPT2, tiny("lora")]);
  assert.equal(code, 0);
  assert.match(stdout, /^Compatible.+the same vocabulary.+nearly the same.+another tokenizer.+Left out.+LoRA/s);
  const ranks = [...stdout.matchAll(/^ +\d\. (.+?) +([\d.]+) tokens\/s/gm)];
  const speeds = ranks.map((rank) => Number(rank[2]));
  assert.deepEqual([speeds.length, speeds], [5, speeds.toSorted((a, b) => b - a)]);
  assert.ok(ranks.some((rank) => rank[1] === "No draft model"));
  const isPlainFastest = ranks.findIndex((rank) => rank[1] === "Plain decoding") === 0;
  assert.match(stdout, isPlainFastest ? /context\.getSequence\(\)/ : /new LlamaChatSession/);
});

test("check takes a lone target and finds its head, and chat and bench draft with heads", async (t) => {
  const checked = await foretoken(["check", withHeads("with-mtp")]);
  assert.match(
    checked.stdout,
    /^Compatible: The target's own head is an MTP head that fits.+\d\. The target's own head/s,
  );
  assert.match((await foretoken(["check", RANDOM])).stdout, /\d\. No draft model/);

  const options = ["--max-tokens", "20", "--prompts", fileWith(t, "Hi"), "--json"];
  for (const models of [["with-mtp"], ["trunk", "eagle3"]]) {
    const {samples} = JSON.parse((await foretoken(["bench", ...models.map(withHeads), ...options])).stdout);
    assert.deepEqual(
      samples.map(({arm}) => arm).filter((arm) => /head|, draft model|drop-in/.test(arm)),
      ["foretoken, head"],
    );
  }
  const chat = (name) => foretoken(["chat", withHeads(name), "--max-tokens", "20"], {input: "Hi"});
  assert.match((await chat("with-mtp")).stderr, /^Loading \S+\n\[[\d.]+ tokens/);
  assert.match((await chat("with-damaged-mtp")).stderr, /The head .+ crashes.+tokens\/s/s);
});

test("check renews a target's tables of costs", async (t) => {
  const env = {FORETOKEN_CACHE: scratchFolder(t), TEST_MODELS: MODELS};
  await runNode([inCheckout("__test__/support/on-table.js"), "1"], {env});
  const tables = () => readdirSync(env.FORETOKEN_CACHE, {recursive: true}).filter((name) => /^costs.+json$/.test(name));
  const contents = () => tables().map((name) => readFileSync(join(env.FORETOKEN_CACHE, name), "utf8"));
  const [kept] = contents();
  assert.ok(kept);
  await foretoken(["check", RANDOM], {env});
  assert.ok(!contents().includes(kept));
});

test("check recommends what it has measured to be fastest", () => {
  const codeFor = (plain, withoutModel, speed) =>
    /draftModelPath|createSpeculativeSequence\(context\)|context\.getSequence/.exec(
      advice({plain, withoutModel, best: {name: "d.gguf", draftPath: "d.gguf", speed}}),
    )[0];
  assert.deepEqual(
    [codeFor(10, 12, 20), codeFor(10, 8, 11), codeFor(10, 12, 12.1), codeFor(10, 8, 9)],
    ["draftModelPath", "draftModelPath", "createSpeculativeSequence(context)", "context.getSequence"],
  );
});

test("on Apple silicon, --cpu takes the host's Metal build with no layer on the GPU", async () => {
  const {code, stdout} = await runNode([inCheckout("__test__/support/apple-cli.js"), "chat", RANDOM, "--cpu"]);
  assert.deepEqual([code, JSON.parse(stdout)], [0, {gpu: "auto", gpuLayers: 0}]);
});

test("chat and bench draft from a memory that an earlier run has filled", async (t) => {
  const options = [SMALL, "--memory", join(scratchFolder(t), "memory"), "--max-tokens", "30"];
  const input = "Why is the sea salty?";
  const accepted = async () =>
    Number(/(\d+) of/.exec((await foretoken(["chat", ...options], {input})).stderr)?.[1] ?? 0);
  const [first, second] = [await accepted(), await accepted()];
  assert.ok(second > first + 10, `${first}, then ${second}`);
  const {stdout} = await foretoken(["bench", ...options, "--arms", "plain", "--prompts", fileWith(t, input), "--json"]);
  assert.ok(JSON.parse(stdout).samples[1].accepted > first + 10);
});

test("bench times a running server, and says so if that speaks another protocol", async (t) => {
  const requests = [];
  const server = createServer(async (request, response) => {
    requests.push({url: request.url, key: request.headers.authorization, ...(await json(request))});
    const timings = {prompt_ms: 5, predicted_n: 5, predicted_ms: 1000};
    response.end(request.url === "/completion" ? JSON.stringify({content: "", timings}) : "<html>");
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close());
  const options = ["--prompts", fileWith(t, "Hi"), "--arms", "plain", "--max-tokens", "5"];
  const bench = (path) =>
    foretoken(["bench", RANDOM, ...options, "--server", `http://127.0.0.1:${server.address().port}${path}`], {
      env: {LLAMA_API_KEY: "secret"},
    });
  assert.match((await bench("")).stdout, /Server at 127.+ 4\.0 /);
  const [{url, key, n_predict, cache_prompt}] = requests;
  assert.deepEqual([url, key, n_predict, cache_prompt], ["/completion", "Bearer secret", 5, false]);
  assert.match((await bench("/other")).stderr, /does not answer as llama-server does/);
});

test("bench runs every arm on a file with a BOM, CRLF and blank lines, and draws a chart", async (t) => {
  const lines = [
    '\uFEFF{"question_id": 1, "category": "<b>&\\u001b", "turns": ["Hi"]}',
    "",
    '{"turns": ["Ho", "unused"]}',
    "",
  ];
  const svg = join(scratchFolder(t), "chart.svg");
  const {code, stdout, stderr} = await foretoken([
    "bench",
    RANDOM,
    RANDOM,
    "--prompts",
    fileWith(t, lines.join("\r\n")),
    "--max-tokens",
    "12",
    "--json",
    "--svg",
    svg,
  ]);
  assert.equal(code, 0, stderr);
  assert.doesNotMatch(stderr, CONTROL);
  const {summary, samples} = JSON.parse(stdout);
  assert.deepEqual([summary.length, new Set(samples.map(({prompt}) => prompt))], [14, new Set(["1", "line 3"])]);
  assert.ok(summary.every((row) => row.speedUp > 0 && row.peakMemory > 0 && row.sameTexts === 1));
  assert.equal(summary.at(-1).acceptance, 1);
  assert.ok(summary.some(({tokensPerPass}) => tokensPerPass >= 1));
  assert.match(readFileSync(svg, "utf8"), />&#60;b&#62;&#38;<\/text>/);
});

test("bench starts a llama-server on loopback, and prints a table", {skip: process.platform === "win32"}, async (t) => {
  const server = fileWith(
    t,
    `#!${process.execPath}
    const option = (name) => process.argv[process.argv.indexOf(name) + 1];
    const timings = {prompt_ms: 5, predicted_n: 5, predicted_ms: 1000, draft_n: 4, draft_n_accepted: 3};
    require("node:http").createServer((_, response) => response.end(JSON.stringify({content: "", tokens: [], timings}))).listen(option("--port"), option("--host"));`,
  );
  const prompts = fileWith(t, '{"turns": ["Hi"]}');
  const {stdout, stderr} = await foretoken([
    "bench",
    RANDOM,
    "--prompts",
    prompts,
    "--arms",
    "plain",
    "--max-tokens",
    "5",
    "--llama-server",
    server,
  ]);
  assert.match(
    stdout,
    /general +Speed-up.+\n +Plain decoding +1\.00×.+\n +llama-server --spec-type ngram-simple\n.+ 4\.0 +75% +0\/1/,
    stderr,
  );
  assert.ok(stdout.split("\n").every(({length}) => length <= 80));
});

test("a summary is the geometric mean over prompts of the median over runs", () => {
  const samples = [
    ["a", 1],
    ["a", 9],
    ["a", 2],
    ["b", 8],
    ["c", NaN],
  ].map(([prompt, speedUp]) => ({arm: "x", category: "y", prompt, speedUp}));
  const [{speedUp, spread}] = summarize(samples);
  assert.deepEqual([speedUp.toFixed(6), spread], ["4.000000", [2, 8]]);
});
