// The interfaces that generate text, each on a small and a large input. Nothing is tuned on these.

import {createSpeculativeSequence, createTokenPredictor, DraftSequenceTokenPredictor} from "foretoken";
import {
  defineChatSessionFunction,
  LlamaChatSession,
  LlamaCompletion,
  type LlamaContext,
  type LlamaContextSequence,
} from "node-llama-cpp";
import {Stopwatch} from "../../lib/bench/measure.js";
import {createPreparedContext} from "../../lib/speculation/room.js";
import type {Case, Timing, Workshop} from "./case.js";
import {ledger} from "./texts.js";

type Open = (context: LlamaContext, workshop: Workshop) => Promise<LlamaContextSequence>;
/** Makes requests, each inside `request`, which is given what to call with each token. */
type Use = (sequence: LlamaContextSequence, request: Requester, isLarge: boolean) => Promise<unknown>;
type Requester = (
  make: (options: {maxTokens: number; onToken(tokens: unknown[]): void}) => Promise<unknown>,
) => Promise<void>;

const withDraft: Open = (context, {files}) => createSpeculativeSequence(context, {draftModelPath: files.draft});

const withoutDraft: Open = (context) => createSpeculativeSequence(context, {draftHead: false});

const dropIn: Open = async (context, {files, model}) => {
  const draftContext = await (await model(files.draft)).createContext({contextSize: 2048});
  context.onDispose.createOnceListener(() => void draftContext.dispose());
  const sequence = context.getSequence({tokenPredictor: new DraftSequenceTokenPredictor(draftContext.getSequence())});
  // What is timed is its second request.
  await sequence.evaluateWithoutGeneratingNewTokens(context.model.tokenize("."));
  await sequence.clearHistory();
  return sequence;
};

const fromSpec: Open = async (context, {files}) =>
  createSpeculativeSequence(context, {
    tokenPredictor: await createTokenPredictor({draftModelSpeculation: {draftModel: files.draft}}),
  });

const question = (isLarge: boolean) =>
  isLarge
    ? `${ledger(5)}\nWrite a short report on these deliveries for the harbour master.`
    : "Why does bread go stale?";
const opening = (isLarge: boolean) =>
  isLarge ? `${ledger(5)}\nSummary of the week:` : "The first lighthouse on the island was built";

const chat =
  (options = {}): Use =>
  (contextSequence, request, isLarge) =>
    request((common) => new LlamaChatSession({contextSequence}).prompt(question(isLarge), {...common, ...options}));

const completion: Use = (contextSequence, request, isLarge) =>
  request((common) => new LlamaCompletion({contextSequence}).generateCompletion(opening(isLarge), common));

const evaluate: Use = (sequence, request, isLarge) =>
  request(async ({maxTokens, onToken}) => {
    let count = 0;
    for await (const token of sequence.evaluate(sequence.model.tokenize(opening(isLarge)))) {
      onToken([token]);
      if (++count === maxTokens) break;
    }
  });

const json: Use = async (contextSequence, request, isLarge) => {
  const properties = {ship: {type: "string"}, cargo: {type: "string"}, tons: {type: "integer"}} as const;
  const grammar = await contextSequence.model.llama.createGrammarForJsonSchema({
    type: "array",
    items: {type: "object", properties},
    minItems: 1,
  });
  const prompt = `${ledger(isLarge ? 5 : 1)}\nList each ship with its cargo and tons, in JSON.`;
  await request((common) => new LlamaChatSession({contextSequence}).prompt(prompt, {...common, grammar}));
};

const functionCalls: Use = (contextSequence, request, isLarge) => {
  const getDeliveries = defineChatSessionFunction({
    description: "Gets the deliveries to a harbour",
    params: {type: "object", properties: {harbour: {type: "string"}}},
    handler: () => ledger(isLarge ? 5 : 1),
  });
  const session = new LlamaChatSession({contextSequence});
  return request(({maxTokens, onToken}) =>
    session.prompt("Call getDeliveries for Bergen, and tell me what came.", {
      maxTokens,
      onToken,
      functions: {getDeliveries},
    }),
  );
};

const fiveTurns: Use = async (contextSequence, request, isLarge) => {
  const session = new LlamaChatSession({contextSequence});
  for (const turn of [
    question(isLarge),
    "Say more about the first point.",
    "What should be done?",
    "Any risks?",
    "Sum it up.",
  ])
    await request((common) => session.prompt(turn, {...common, maxTokens: common.maxTokens / 2}));
};

const longPrompt: Use = (contextSequence, request) => {
  const {model} = contextSequence;
  const text = model.detokenize(model.tokenize(ledger(200)).slice(0, 4000));
  return request((common) =>
    new LlamaChatSession({contextSequence}).prompt(`${text}\n\nDescribe the last three entries.`, common),
  );
};

function cases(
  name: string,
  use: Use,
  {open = withDraft, file = "target" as "target" | "hybrid" | "iq3" | "experts", sizes = ["small", "large"]} = {},
): Case[] {
  return sizes.map((size) => ({
    name: `${name}, ${size}`,
    async run(workshop, withForetoken) {
      const model = await workshop.model(workshop.files[file]);
      const options = {contextSize: use === longPrompt ? 4608 : 2048};
      const context = await (withForetoken ? createPreparedContext(model, {}, options) : model.createContext(options));
      const sequence = withForetoken ? await open(context, workshop) : context.getSequence();
      const timing = {ms: 0, laterMs: 0, tokens: 0} satisfies Timing;
      const request: Requester = async (make) => {
        const stopwatch = new Stopwatch();
        await make({maxTokens: size === "small" ? 24 : 128, onToken: (tokens) => stopwatch.tick(tokens.length)});
        const {totalMs, laterMs, laterTokens} = stopwatch.read();
        [timing.ms, timing.laterMs, timing.tokens] = [
          timing.ms + totalMs,
          timing.laterMs + laterMs,
          timing.tokens + laterTokens,
        ];
      };
      await use(sequence, request, size === "large");
      await context.dispose();
      return timing;
    },
  }));
}

export const GENERATION = [
  ...cases("chat", chat()),
  ...cases("completion", completion),
  ...cases("evaluate", evaluate),
  ...cases("JSON schema", json),
  ...cases("function calls", functionCalls),
  ...cases("temperature 0.8", chat({temperature: 0.8, seed: 1})),
  ...cases("five turns", fiveTurns),
  ...cases("4,000-token prompt", longPrompt, {sizes: ["large"]}),
  ...cases("drop-in class", chat(), {open: dropIn}),
  ...cases("createTokenPredictor", chat(), {open: fromSpec}),
  ...cases("kernels: false", chat(), {
    open: (context, {files}) => createSpeculativeSequence(context, {kernels: false, draftModelPath: files.draft}),
  }),
  ...cases("kernels: false, no draft model", chat(), {
    open: (context) => createSpeculativeSequence(context, {kernels: false}),
  }),
  ...cases("IQ3_S target", evaluate, {file: "iq3", open: withoutDraft}),
  ...cases("mixture of experts", evaluate, {file: "experts", open: withoutDraft}),
  ...cases("hybrid target", evaluate, {file: "hybrid", open: withoutDraft}),
  ...cases("hybrid target with its MTP head", evaluate, {
    file: "hybrid",
    open: (context) => createSpeculativeSequence(context),
  }),
];
