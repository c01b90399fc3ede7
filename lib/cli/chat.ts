import {basename} from "node:path";
import {createInterface} from "node:readline";
import {parseArgs} from "node:util";
import {LlamaChatSession} from "node-llama-cpp";
import {figure} from "../bench/table.js";
import {createSpeculativeSequence, type DraftSource, openDraftMemory, type SpeculativeSequence} from "../index.js";
import {createPreparedContext} from "../speculation/room.js";
import {MODEL_HELP, MODEL_OPTIONS, modelArguments, MODELS_NOTE, numeric} from "./arguments.js";
import {messagesOf} from "./messages.js";
import {loadTarget, locate} from "./models.js";
import {colors, oneLine, printable, withProgress} from "./terminal.js";

const INTERRUPTED = 130;
const paintFor = (source: DraftSource | "target") =>
  source === "target" ? String : source === "model" ? colors.green : colors.cyan;

export const help = `Usage: foretoken chat <target> [draft] [options]

Chats, and colours each token by where it came from. Each line of input is one
message, and so is a block that you paste. Ctrl-C stops an answer; at the
prompt, Ctrl-C or Ctrl-D leaves.
${MODELS_NOTE}

  --system TEXT       The system prompt (default: node-llama-cpp's)
  --max-tokens N      Tokens per answer (default: no limit)
  --context-size N    Tokens of context (default: 4096, or the model's most)
  --temperature T     From 0 (default: 0, greedy)
  --memory FILE       Draft from earlier answers, which are kept in this file
${MODEL_HELP}`;

const OPTIONS = {
  ...MODEL_OPTIONS,
  system: {type: "string"},
  "max-tokens": {type: "string"},
  "context-size": {type: "string"},
  temperature: {type: "string"},
  memory: {type: "string"},
} as const;

export async function run(args: string[]): Promise<void> {
  const {values, positionals} = parseArgs({args, options: OPTIONS, allowPositionals: true});
  const [target, draft] = modelArguments("chat", positionals);
  const maxTokens = numeric("max-tokens", values["max-tokens"], 1, 2 ** 23);
  const temperature = numeric("temperature", values.temperature, 0, 100, false);
  const contextSize = numeric("context-size", values["context-size"], 64, 2 ** 23) ?? {max: 4096};
  const targetPath = await locate(target);
  const draftModelPath = draft === undefined ? undefined : await locate(draft);
  const memory = values.memory === undefined ? undefined : await openDraftMemory({path: values.memory});
  const model = await loadTarget(targetPath, values, draftModelPath === undefined || draftModelPath === targetPath);
  const context = await createPreparedContext(model, {draftModelPath}, {contextSize});
  const contextSequence = await (draftModelPath === undefined
    ? createSpeculativeSequence(context, {memory})
    : withProgress(`Loading ${basename(draftModelPath)}`, (onLoadProgress) =>
        createSpeculativeSequence(context, {draftModelPath, memory, onLoadProgress}),
      ));
  const session = new LlamaChatSession({contextSequence, systemPrompt: values.system});

  const isInteractive = Boolean(process.stdin.isTTY && process.stderr.isTTY);
  const lines = createInterface({
    input: process.stdin,
    output: isInteractive ? process.stderr : undefined,
    crlfDelay: Infinity,
  });
  let answering: AbortController | undefined;
  let isClosed = false;
  const interrupt = () => {
    if (isInteractive && answering?.signal.aborted === false) return answering.abort();
    if (isInteractive) console.error();
    process.exit(INTERRUPTED);
  };
  const invite = () => isInteractive && !isClosed && lines.prompt();
  lines.on("SIGINT", interrupt).on("close", () => (isClosed = true));
  process.removeAllListeners("SIGINT").on("SIGINT", interrupt);

  const {head, backend, headReason} = contextSequence.tokenPredictor.stats;
  if (backend === undefined && headReason !== undefined) console.error(oneLine(headReason));
  if (colors.isColorSupported)
    console.error(
      `Tokens from: ${backend ? `${paintFor("model")(head ? "head" : "draft model")}, ` : ""}${paintFor("retrieval")("known text")}, target`,
    );
  invite();
  for await (const line of isInteractive ? messagesOf(lines) : lines) {
    if (line.trim() !== "") {
      answering = new AbortController();
      await answer(session, contextSequence, line, {maxTokens, temperature, signal: answering.signal});
      answering = undefined;
    }
    invite();
  }
  if (isInteractive) console.error();
  await memory?.dispose();
}

async function answer(
  session: LlamaChatSession,
  sequence: SpeculativeSequence,
  prompt: string,
  options: {maxTokens: number | undefined; temperature: number | undefined; signal: AbortSignal},
): Promise<void> {
  const origin = originTracker(sequence);
  let hasAnswered = false;
  await session
    .prompt(prompt, {
      ...options,
      stopOnAbortSignal: true,
      onResponseChunk({text}) {
        hasAnswered = true;
        process.stdout.write(paintFor(origin())(printable(text)));
      },
    })
    .catch((error: unknown) => {
      // Before the first token, the host rejects in spite of stopOnAbortSignal.
      if (error !== options.signal.reason) throw error;
    });
  const {
    accepted = 0,
    drafted = 0,
    tokensPerSecond: speed = 0,
  } = (hasAnswered && sequence.tokenPredictor.stats.lastAnswer) || {};
  const acceptance =
    drafted > 0
      ? `${accepted} of ${drafted} drafted tokens accepted (${figure((100 * accepted) / drafted, 0, "%")})`
      : "nothing drafted";
  console.log();
  console.error(speed === 0 ? "[too short to time]" : `[${figure(speed, 1)} tokens/s, ${acceptance}]`);
}

/** Returns a function that says where the token that was just generated came from. */
function originTracker(sequence: SpeculativeSequence): () => DraftSource | "target" {
  let draft = sequence.tokenPredictor.lastDraft;
  let seen = sequence.tokenPredictions.validated;
  let seenBeforeDraft = seen;
  return () => {
    if (draft !== sequence.tokenPredictor.lastDraft)
      [draft, seenBeforeDraft] = [sequence.tokenPredictor.lastDraft, seen];
    const wasDrafted = sequence.tokenPredictions.validated > seen;
    seen = sequence.tokenPredictions.validated;
    return wasDrafted ? (draft[Math.min(seen - seenBeforeDraft, draft.length) - 1]?.source ?? "target") : "target";
  };
}
