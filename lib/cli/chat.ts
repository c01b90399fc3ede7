import {basename} from "node:path";
import {createInterface} from "node:readline";
import {parseArgs} from "node:util";
import {LlamaChatSession} from "node-llama-cpp";
import {Stopwatch, tokensPerSecond} from "../bench/measure.js";
import {figure} from "../bench/table.js";
import {createSpeculativeSequence, type DraftSource, type SpeculativeSequence} from "../index.js";
import {MODEL_HELP, MODEL_OPTIONS, modelArguments, MODELS_NOTE, numeric} from "./arguments.js";
import {loadTarget, locate} from "./models.js";
import {colors, printable, withProgress} from "./terminal.js";

const INTERRUPTED = 130;
const PAINTS = {model: colors.green, retrieval: colors.cyan, predictedOutput: colors.cyan, target: String};

export const help = `Usage: foretoken chat <target> [draft] [options]

Chats, and colours each token by where it came from. Each line of input is one
message. Ctrl-C stops an answer; at the prompt, Ctrl-C or Ctrl-D leaves.
${MODELS_NOTE}

  --max-tokens N      Tokens per answer (default: no limit)
  --context-size N    Tokens of context (default: 4096, or the model's most)
  --temperature T     From 0 (default: 0, greedy)
${MODEL_HELP}`;

const OPTIONS = {
  ...MODEL_OPTIONS,
  "max-tokens": {type: "string"},
  "context-size": {type: "string"},
  temperature: {type: "string"},
} as const;

export async function run(args: string[]): Promise<void> {
  const {values, positionals} = parseArgs({args, options: OPTIONS, allowPositionals: true});
  const [target, draft] = modelArguments("chat", positionals, 1);
  const maxTokens = numeric("max-tokens", values["max-tokens"], 1, 2 ** 23);
  const temperature = numeric("temperature", values.temperature, 0, 100, false);
  const contextSize = numeric("context-size", values["context-size"], 64, 2 ** 23) ?? {max: 4096};
  const targetPath = await locate(target);
  const draftModelPath = draft === undefined ? undefined : await locate(draft);
  const context = await (await loadTarget(targetPath, values)).createContext({contextSize});
  const contextSequence = await (draftModelPath === undefined
    ? createSpeculativeSequence(context)
    : withProgress(`Loading ${basename(draftModelPath)}`, (onLoadProgress) =>
        createSpeculativeSequence(context, {draftModelPath, onLoadProgress}),
      ));
  const session = new LlamaChatSession({contextSequence});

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

  if (colors.isColorSupported)
    console.error(
      `Tokens from: ${draft ? `${PAINTS.model("draft model")}, ` : ""}${PAINTS.retrieval("retrieval")}, target`,
    );
  invite();
  for await (const line of lines) {
    if (line.trim() !== "") {
      answering = new AbortController();
      await answer(session, contextSequence, line, {maxTokens, temperature, signal: answering.signal});
      answering = undefined;
    }
    invite();
  }
  if (isInteractive) console.error();
}

async function answer(
  session: LlamaChatSession,
  sequence: SpeculativeSequence,
  prompt: string,
  options: {maxTokens: number | undefined; temperature: number | undefined; signal: AbortSignal},
): Promise<void> {
  const before = sequence.tokenPredictions;
  const [stopwatch, origin] = [new Stopwatch(), originTracker(sequence)];
  await session
    .prompt(prompt, {
      ...options,
      stopOnAbortSignal: true,
      onResponseChunk({text, tokens}) {
        if (tokens.length > 0) stopwatch.tick(tokens.length);
        process.stdout.write(PAINTS[origin()](printable(text)));
      },
    })
    .catch((error: unknown) => {
      // Before the first token, the host rejects in spite of stopOnAbortSignal.
      if (error !== options.signal.reason) throw error;
    });
  const accepted = sequence.tokenPredictions.validated - before.validated;
  const judged = accepted + sequence.tokenPredictions.refuted - before.refuted;
  const acceptance =
    judged > 0
      ? `${accepted} of ${judged} drafted tokens accepted (${figure((100 * accepted) / judged, 0, "%")})`
      : "nothing drafted";
  console.log();
  const speed = tokensPerSecond(stopwatch.read());
  console.error(Number.isNaN(speed) ? "[too short to time]" : `[${figure(speed, 1)} tokens/s, ${acceptance}]`);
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
