// Servers that speak llama-server's `/completion` as arms. They get the tokens that plain decoding read.

import {spawn} from "node:child_process";
import {randomUUID} from "node:crypto";
import {once} from "node:events";
import {type AddressInfo, createServer} from "node:net";
import {setTimeout} from "node:timers/promises";
import type {Token} from "node-llama-cpp";
import {messageOf} from "../errors.js";
import type {Arm} from "./arms.js";
import type {Measurement, Setup} from "./measure.js";

const LONGEST_START_MS = 600_000;

interface Completion {
  content: string;
  tokens?: Token[];
  timings: {prompt_ms: number; predicted_n: number; predicted_ms: number; draft_n?: number; draft_n_accepted?: number};
}

/** A server that is running. It gets the key in `LLAMA_API_KEY`, if there is one. */
export function runningServerArm(address: string): Arm {
  const url = URL.canParse(address) ? new URL(address) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol) || url.username)
    throw new Error("--server must be a URL like http://127.0.0.1:8080. A key goes in LLAMA_API_KEY.");
  url.pathname = url.pathname.replace(/(\/completion)?\/?$/, "/completion");
  return {
    label: `Server at ${url.host}`,
    run: (setup, _prompt, plain) => complete(url.href, process.env.LLAMA_API_KEY, setup, plain?.promptTokens ?? []),
  };
}

/** Each run starts this binary afresh, on loopback. @param extra Its speculative settings, as on its command line. */
export function llamaServerArm(binary: string, targetPath: string, extra: string[]): Arm {
  return {
    label: `llama-server ${extra.join(" ")}`.trim(),
    async run(setup, _prompt, plain) {
      const {llama, gpuLayers} = setup.model;
      const [port, key] = [await freePort(), randomUUID()];
      const parameters = [
        ["--model", targetPath, "--ctx-size", setup.contextSize, "--parallel", 1, "--gpu-layers", gpuLayers],
        ["--threads", llama.maxThreads || llama.cpuMathCores, "--host", "127.0.0.1", "--port", port],
        setup.draftPath !== undefined && setup.draftPath !== targetPath && extra.some((word) => word.includes("draft"))
          ? ["--model-draft", setup.draftPath]
          : [],
        extra,
      ];
      const server = spawn(binary, parameters.flat().map(String), {
        stdio: ["ignore", "ignore", "pipe"],
        env: {...process.env, LLAMA_API_KEY: key},
      });
      const kill = () => void server.kill("SIGKILL");
      process.once("exit", kill);
      let log = "";
      server.stderr.setEncoding("utf8").on("data", (text: string) => (log = (log + text).slice(-300)));
      const ended = new AbortController();
      const closed = once(server, "close").then(
        () => ended.abort(new Error(`${binary} ended early: ${log.trim()}`)),
        (error: Error) => ended.abort(new Error(`Cannot start ${binary}: ${error.message}`)),
      );
      try {
        await untilHealthy(`http://127.0.0.1:${port}/health`, ended.signal);
        return await complete(`http://127.0.0.1:${port}/completion`, key, setup, plain?.promptTokens ?? []);
      } finally {
        kill();
        process.off("exit", kill);
        await closed;
      }
    },
  };
}

async function freePort(): Promise<number> {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const {port} = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  return port;
}

async function untilHealthy(url: string, ended: AbortSignal): Promise<void> {
  const deadline = performance.now() + LONGEST_START_MS;
  while (
    !(await fetch(url, {signal: ended}).then(
      ({ok}) => ok,
      () => false,
    ))
  ) {
    ended.throwIfAborted();
    if (performance.now() > deadline) throw new Error("llama-server did not become ready within ten minutes.");
    await setTimeout(100);
  }
}

async function complete(
  url: string,
  key: string | undefined,
  {promptOptions}: Setup,
  promptTokens: Token[],
): Promise<Measurement> {
  const {maxTokens, temperature = 0, seed} = promptOptions;
  // top_k, top_p and min_p are node-llama-cpp's defaults.
  const body = {
    prompt: promptTokens,
    n_predict: maxTokens,
    temperature,
    seed,
    top_k: 40,
    top_p: 0.95,
    min_p: 0,
    return_tokens: true,
    cache_prompt: false,
  };
  const start = performance.now();
  const response = await fetch(url, {
    method: "POST",
    headers: {"content-type": "application/json", ...(key && {authorization: `Bearer ${key}`})},
    body: JSON.stringify(body),
    redirect: "error",
  }).catch((error: Error) => {
    throw new Error(`Cannot reach ${url}: ${messageOf(error.cause ?? error)}`, {cause: error});
  });
  if (!response.ok) throw new Error(`${url} answered ${response.status}: ${(await response.text()).slice(0, 300)}`);
  const {content, tokens = [], timings} = ((await response.json().catch(() => {})) ?? {}) as Completion;
  if (typeof content !== "string" || !Number.isFinite(timings?.predicted_ms + timings?.predicted_n))
    throw new Error(`${url} does not answer as llama-server does: with JSON that has "content" and "timings".`);
  const accepted = timings.draft_n_accepted ?? 0;
  return {
    text: content,
    promptTokens,
    answerTokens: tokens,
    // Its clock for the answer starts at the first token.
    firstTokenMs: timings.prompt_ms,
    totalMs: performance.now() - start,
    laterTokens: timings.predicted_n - 1,
    laterMs: timings.predicted_ms,
    accepted,
    refuted: (timings.draft_n ?? 0) - accepted,
    peakMemory: undefined,
  };
}
