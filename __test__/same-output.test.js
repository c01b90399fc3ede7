// Whatever is drafted, the answer is plain decoding's.

import assert from "node:assert/strict";
import {createSpeculativeSequence, DraftSequenceTokenPredictor, loadDraftSequence} from "foretoken";
import * as host from "node-llama-cpp";
import {Oracle, take} from "./support/generate.js";
import {contextOf, DRAFT, llama, MEDIUM, modelOf, plainSequenceOf, sequenceOf, SMALL} from "./support/models.js";
import {testWithKernels as test} from "./support/platform.js";

const model = await modelOf(DRAFT);
const STORY = "Write a story about a fox.";
const COUNTING = "1, 2, 3, 4, 5, 6, 7, 8, 9,";
const chatOn = (contextSequence) => new host.LlamaChatSession({contextSequence, systemPrompt: "Be helpful."});

/** Runs `use` plainly and with drafts, and compares what it returns and what the sequence holds afterwards. */
async function compare(t, use, {predictor, target = model, contextSize = 512, ...oracleOptions} = {}) {
  const options = {contextSize};
  const plain = await plainSequenceOf(t, target, options);
  const texts = [];
  const expected = await use(plain, () => texts.push(plain.contextTokens));
  const tokenPredictor = predictor ?? new Oracle([...texts, plain.contextTokens], {wrongEvery: 7, ...oracleOptions});
  const sequence = await createSpeculativeSequence(await contextOf(t, target, options), {tokenPredictor});

  assert.deepEqual(await use(sequence, () => {}), expected);
  assert.deepEqual(sequence.contextTokens, plain.contextTokens);
  assert.deepEqual(sequence.tokenMeter.getState(), plain.tokenMeter.getState());
  return {...sequence.tokenPredictions, result: expected};
}

const schema = {
  type: "object",
  properties: {animal: {enum: ["fox", "hen"]}, legs: {type: "integer"}, isWild: {type: "boolean"}},
};
const OPTIONS = {
  greedy: {},
  "a seed at temperature 0.8": {temperature: 0.8, seed: 7},
  "a seed at temperature 2": {temperature: 2, seed: 8},
  "repeat penalties": {repeatPenalty: {penalty: 1.4, frequencyPenalty: 0.3, presencePenalty: 0.3}},
  "a DRY penalty": {dryRepeatPenalty: {strength: 2, allowedLength: 1}},
  "a token bias": {tokenBias: host.TokenBias.for(model).set(" the", "never").set(" red", {logit: 3})},
  "a grammar": {
    grammar: await (await llama()).createGrammarForJsonSchema(schema),
    maxTokens: 60,
    temperature: 0.7,
    seed: 3,
  },
};

for (const [name, options] of Object.entries(OPTIONS)) {
  test(`a chat with ${name} is the same`, async (t) => {
    const {used, refuted} = await compare(t, (sequence) => chatOn(sequence).prompt(STORY, {maxTokens: 28, ...options}));
    assert.ok(used > 8 && (refuted > 0 || options.grammar), `${used} used, ${refuted} refuted`);
  });
}

for (const [name, options] of Object.entries({
  greedy: {},
  "a seed": {temperature: 0.8, seed: 7},
  "a penalty": {repeatPenalty: {penalty: 1.05}},
})) {
  test(`with ${name}, an F16 target gives the same`, async (t) => {
    const use = (contextSequence) =>
      new host.LlamaCompletion({contextSequence}).generateCompletion(COUNTING, {maxTokens: 24, ...options});
    const {used, refuted} = await compare(t, use, {target: SMALL});
    assert.ok(used > 8 && refuted > 0);
  });
}

test("several turns, a preload and an edited history are the same", async (t) => {
  const {used} = await compare(t, async (sequence, remember) => {
    const session = chatOn(sequence);
    const options = {maxTokens: 14, temperature: 0.8, seed: 1};
    const answers = [await session.prompt(STORY, options)];
    await session.preloadPrompt("Go on");
    answers.push(await session.prompt("Go on.", options));
    remember();
    session.setChatHistory(session.getChatHistory().slice(0, -2));
    return [...answers, await session.prompt("Now a hen.", options)];
  });
  assert.ok(used > 15);
});

test("a function call is the same, and drafts are accepted inside it", async (t) => {
  const params = {
    type: "object",
    properties: {city: {enum: ["Paris, France", "Rome, Italy"]}, isUrgent: {type: "boolean"}},
  };
  const {result, used} = await compare(t, async (contextSequence) => {
    const chat = new host.LlamaChat({contextSequence, chatWrapper: new host.ChatMLChatWrapper()});
    const history = [
      {type: "user", text: "What is the weather in Paris?"},
      {type: "model", response: []},
    ];
    // The small model does not think of calling a function, so its first tokens are chosen for it.
    const start = model.tokenize("||call: weather(");
    let forced = 0;
    const tokenBias = () => host.TokenBias.for(model).set(start.slice(forced, ++forced), {logit: 100});
    const options = {functions: {weather: {params}}, tokenBias, maxTokens: 60, maxParallelFunctionCalls: 1};
    return (await chat.generateResponse(history, options)).functionCalls?.map((call) => [
      call.functionName,
      call.params,
    ]);
  });
  assert.equal(result[0][0], "weather");
  assert.ok(used > 10);
});

test("LlamaCompletion is the same", async (t) => {
  const {used} = await compare(t, (contextSequence) =>
    new host.LlamaCompletion({contextSequence}).generateCompletion(COUNTING, {maxTokens: 20}),
  );
  assert.ok(used > 8);
});

test("evaluateWithMetadata gives each token its own confidence and probabilities", async (t) => {
  const {used} = await compare(t, async (sequence) => {
    const items = await take(
      sequence.evaluateWithMetadata(model.tokenize(COUNTING), {confidence: true, probabilities: true}),
      12,
    );
    return items.map(({token, confidence, probabilities}) => [token, confidence, [...probabilities].slice(0, 3)]);
  });
  assert.ok(used > 4);
});

const ENDINGS = {
  "an end token": () => ({prompt: "Say hello.", stopReason: "eogToken"}),
  "a stop string": () => ({
    prompt: "Repeat this: one two three four five six",
    customStopTriggers: ["four"],
    stopReason: "customStopTrigger",
  }),
  maxTokens: () => ({maxTokens: 4, stopReason: "maxTokens"}),
  "an abort"() {
    const [controller, seen] = [new AbortController(), []];
    const onToken = (tokens) => seen.push(...tokens) >= 4 && controller.abort();
    return {signal: controller.signal, stopOnAbortSignal: true, onToken, stopReason: "abort"};
  },
};

for (const [name, makeOptions] of Object.entries(ENDINGS)) {
  test(`${name} inside an accepted draft stops exactly there, and the next turn is right`, async (t) => {
    const whole = await plainSequenceOf(t, model);
    await chatOn(whole).prompt(makeOptions().prompt ?? STORY, {maxTokens: 20});
    const known = [...whole.contextTokens, model.tokens.eos, 500, 501];
    const use = async (sequence) => {
      const {prompt = STORY, stopReason, ...options} = makeOptions();
      const session = chatOn(sequence);
      const first = await session.promptWithMeta(prompt, {maxTokens: 40, ...options});
      assert.equal(first.stopReason, stopReason);
      return [first.responseText, sequence.contextTokens, await session.prompt("Thanks. Say more.", {maxTokens: 6})];
    };
    assert.ok((await compare(t, use, {predictor: new Oracle([known], {length: 15})})).validated >= 2);
  });
}

test("generation through three context shifts is the same, and drafting goes on", async (t) => {
  const draftSequence = await loadDraftSequence({modelPath: DRAFT, contextSize: 64});
  t.after(() => draftSequence.dispose());
  const prompt = model.tokenize(Array.from({length: 70}, (_, index) => `${index},`).join(" ")).slice(0, 250);
  const use = async (sequence) => {
    const usedAtShifts = [];
    const size = () => (usedAtShifts.push(sequence.tokenPredictions.used), 12);
    const tokens = await take(sequence.evaluate(prompt, {contextShift: {size}}), 40);
    assert.equal(usedAtShifts.length, 3);
    if (sequence.tokenPredictor) assert.ok(sequence.tokenPredictions.used > usedAtShifts[2]);
    return tokens;
  };
  const options = {minTokens: 3, minConfidence: 0, evaluateOptions: {contextShift: {size: 16}}};
  await compare(t, use, {contextSize: 256, predictor: new DraftSequenceTokenPredictor(draftSequence, options)});
});

test("a perfect predictor is never refuted", async (t) => {
  const {result, ...counts} = await compare(t, (sequence) => take(sequence.evaluate(model.tokenize(COUNTING)), 26), {
    length: 7,
    wrongEvery: Infinity,
  });
  // The prompt gives one token, and each of three rounds gives eight. The last token is never evaluated.
  assert.equal(result.length, 26);
  assert.deepEqual(counts, {used: 21, unused: 0, validated: 21, refuted: 0});
});

test("the host's own predictors get whole drafts accepted", async (t) => {
  const use = (sequence) => take(sequence.evaluate(model.tokenize(COUNTING)), 16);
  const predictor = new host.DraftSequenceTokenPredictor(await sequenceOf(t, DRAFT), {minTokens: 4, minConfidence: 0});
  assert.ok((await compare(t, use, {predictor})).used > 8);

  const text = "the quick brown fox jumps over the lazy dog";
  const repeat = (sequence) => chatOn(sequence).prompt(`Repeat this: ${text}`, {maxTokens: 16});
  assert.ok((await compare(t, repeat, {predictor: new host.InputLookupTokenPredictor()})).used > 0);
});

test("with draftModelPath, a larger target's answer is the same", async (t) => {
  const prompt = "Repeat this sentence: The harbour lights went out one by one, and the boats came home.";
  const options = {maxTokens: 18};
  const expected = await chatOn(await plainSequenceOf(t, MEDIUM)).prompt(prompt, options);
  const sequence = await createSpeculativeSequence(await contextOf(t, MEDIUM), {draftModelPath: DRAFT});
  assert.equal(await chatOn(sequence).prompt(prompt, options), expected);

  const {stats, draftSequence} = sequence.tokenPredictor;
  assert.deepEqual([stats.loop, stats.backend, stats.device], ["foretoken", "native", "cpu"]);
  assert.ok(stats.accepted > 0 && stats.verifyingMs > 0);
  await sequence.context.dispose();
  assert.ok(draftSequence.disposed);
});
