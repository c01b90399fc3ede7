import {
  type ChatHistoryItem,
  type LlamaContextSequence,
  LlamaChatSession,
  type LlamaModel,
  resolveChatWrapper,
  type Token,
} from "node-llama-cpp";
import type {DraftMemory} from "../memory.js";
import {EnginePredictor} from "../predictors/engine.js";
import type {Request} from "./prompts.js";

const MEMORY_INTERVAL_MS = 200;

/** What all arms of a comparison have in common. */
export interface Setup {
  model: LlamaModel;
  draftPath?: string | undefined;
  memory?: DraftMemory | undefined;
  contextSize: number;
  promptOptions: {maxTokens: number; temperature?: number | undefined; seed?: number | undefined};
  /** The answer is cut off this long after the request. */
  timeLimitMs?: number;
  onText?(text: string): void;
}

/** One answer, timed. */
export interface Measurement {
  text: string;
  promptTokens: Token[];
  answerTokens: Token[];
  firstTokenMs: number;
  totalMs: number;
  /** The tokens after the first, and the time that they took. */
  laterTokens: number;
  laterMs: number;
  /** Drafted tokens that the target chose too, and all others. */
  accepted: number;
  refuted: number;
  /** The target's passes after the prompt, for an arm with one of foretoken's predictors. */
  laterPasses?: number | undefined;
  /** `stats.kernels`, for an arm with one of foretoken's predictors. */
  kernels?: string | undefined;
  /** The highest resident memory of the process, in bytes, if it is this one. */
  peakMemory: number | undefined;
}

/** NaN for an answer of one token or none. */
export function tokensPerSecond({laterTokens, laterMs}: Pick<Measurement, "laterTokens" | "laterMs">): number {
  return laterTokens > 0 ? (1000 * laterTokens) / laterMs : NaN;
}

/** Times the tokens of one answer as they come. */
export class Stopwatch {
  readonly #start = performance.now();
  #first: number | undefined;
  #last = this.#start;
  #laterTokens = 0;

  tick(tokens: number): void {
    this.#last = performance.now();
    if (this.#first === undefined) this.#first = this.#last;
    else this.#laterTokens += tokens;
  }

  read(): Pick<Measurement, "firstTokenMs" | "totalMs" | "laterTokens" | "laterMs"> {
    const now = performance.now();
    const firstTokenMs = (this.#first ?? now) - this.#start;
    return {
      firstTokenMs,
      totalMs: now - this.#start,
      laterTokens: this.#laterTokens,
      laterMs: this.#last - (this.#first ?? this.#last),
    };
  }
}

/** With the host's own system prompt, unless the request has one. */
function historyOf(model: LlamaModel, {history = []}: Request): ChatHistoryItem[] {
  return history[0]?.type === "system"
    ? history
    : [...resolveChatWrapper(model).generateInitialChatHistory({}), ...history];
}

/** What the target reads for a request. */
export function promptTokensOf(model: LlamaModel, request: Request): Token[] {
  const chatHistory: ChatHistoryItem[] = [
    ...historyOf(model, request),
    {type: "user", text: request.text},
    {type: "model", response: []},
  ];
  return resolveChatWrapper(model).generateContextState({chatHistory}).contextText.tokenize(model.tokenizer);
}

/** Asks for one turn of a chat. */
export async function measure(
  contextSequence: LlamaContextSequence,
  setup: Setup,
  request: Request,
): Promise<Measurement> {
  const session = new LlamaChatSession({contextSequence});
  session.setChatHistory(historyOf(setup.model, request));
  const promptTokens = promptTokensOf(setup.model, request);
  const answerTokens: Token[] = [];
  let peakMemory = process.memoryUsage.rss();
  const watcher = setInterval(() => (peakMemory = Math.max(peakMemory, process.memoryUsage.rss())), MEMORY_INTERVAL_MS);
  const stopwatch = new Stopwatch();
  try {
    const text = await session.prompt(request.text, {
      ...setup.promptOptions,
      signal: setup.timeLimitMs === undefined ? undefined : AbortSignal.timeout(setup.timeLimitMs),
      stopOnAbortSignal: true,
      onResponseChunk({tokens, text: chunk}) {
        if (tokens.length > 0) stopwatch.tick(tokens.length);
        answerTokens.push(...tokens);
        setup.onText?.(chunk);
      },
    });
    const {tokenPredictor, tokenPredictions: hosts} = contextSequence;
    const stats = tokenPredictor instanceof EnginePredictor ? tokenPredictor.stats : undefined;
    const [accepted, refuted] = stats
      ? [stats.accepted, stats.drafted - stats.accepted]
      : [hosts.validated, hosts.refuted];
    const [kernels, laterPasses] = [stats?.kernels, stats?.lastAnswer && stats.lastAnswer.passes - 1];
    return {text, promptTokens, answerTokens, ...stopwatch.read(), accepted, refuted, peakMemory, kernels, laterPasses};
  } finally {
    clearInterval(watcher);
  }
}
