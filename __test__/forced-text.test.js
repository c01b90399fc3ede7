// Text that a grammar forces is drafted, in JSON and in function calls, and a turn is counted whole.

import assert from "node:assert/strict";
import {createSpeculativeSequence, enableSpeculation, predictorOf} from "foretoken";
import {defineChatSessionFunction, LlamaChatSession} from "node-llama-cpp";
import {continuation, noise, take} from "./support/generate.js";
import {contextOf, DRAFT, llama, MEDIUM, plainSequenceOf, shapesOf, SMALL, tiny} from "./support/models.js";
import {testWithKernels as test} from "./support/platform.js";

const SCHEMA = {
  type: "object",
  properties: {
    vessel_name: {type: "string", maxLength: 20},
    number_of_crew_members: {type: "integer"},
    is_currently_in_harbour: {type: "boolean"},
    cargo_category: {enum: ["timber", "dried fish", "machinery"]},
  },
};

for (const [name, options, promptOptions] of [
  ["greedily", {}, {}],
  ["at a temperature", {}, {temperature: 0.9, seed: 3}],
  ["beside a draft model", {draftModelPath: DRAFT}, {}],
]) {
  test(`a schema's keys come from the grammar and change nothing, ${name}`, async (t) => {
    const grammar = await (await llama()).createGrammarForJsonSchema(SCHEMA);
    const ask = (contextSequence) =>
      new LlamaChatSession({contextSequence}).prompt("Describe the ship Eider as JSON.", {
        grammar,
        maxTokens: 90,
        ...promptOptions,
      });
    const sequence = await createSpeculativeSequence(await contextOf(t, SMALL), options);
    assert.equal(await ask(sequence), await ask(await plainSequenceOf(t, SMALL)));
    const {bySource, lastAnswer, offReason} = sequence.tokenPredictor.stats;
    assert.ok(bySource.grammar.accepted >= 5, JSON.stringify(bySource));
    assert.ok(lastAnswer.passes < 0.8 * lastAnswer.tokens, JSON.stringify(lastAnswer));
    assert.equal(offReason, undefined);
  });
}

test("a turn with a function call is the same, has drafts from its grammars, and is counted whole", async (t) => {
  const ask = async (contextSequence) => {
    const calls = [];
    const lookUpTideTable = defineChatSessionFunction({
      description: "Gets the time of high water",
      params: {type: "object", properties: {nameOfHarbour: {type: "string", maxLength: 12}}},
      handler: (parameters) => (calls.push(parameters), "High water is at 14:05."),
    });
    const session = new LlamaChatSession({contextSequence});
    const call = (nameOfHarbour) => ({
      type: "functionCall",
      name: "lookUpTideTable",
      params: {nameOfHarbour},
      result: "High water is at 9:10.",
      startsNewChunk: true,
    });
    const earlier = ["Oban", "Cork"].flatMap((harbour) => [
      {type: "user", text: `When is high water in ${harbour}?`},
      {type: "model", response: [call(harbour), `In ${harbour}, it is at 9:10.`]},
    ]);
    session.setChatHistory([...session.getChatHistory(), ...earlier]);
    const text = await session.prompt("When is high water in Hull?", {functions: {lookUpTideTable}, maxTokens: 50});
    return {text, calls};
  };
  const sequence = await createSpeculativeSequence(await contextOf(t, MEDIUM, {contextSize: 1024}));
  const answer = await ask(sequence);
  assert.deepEqual(answer, await ask(await plainSequenceOf(t, MEDIUM, {contextSize: 1024})));
  assert.ok(answer.calls.length > 0, answer.text);
  const {lastAnswer, lastTurn, accepted} = sequence.tokenPredictor.stats;
  assert.ok(lastTurn.tokens > lastAnswer.tokens + 8, JSON.stringify([lastTurn, lastAnswer]));
  assert.ok(lastTurn.accepted === accepted && lastTurn.passes < lastTurn.tokens, JSON.stringify(lastTurn));
});

test("a short prompt takes a draft along", async (t) => {
  const [context, prompt] = [await contextOf(t, tiny("llama")), noise(10)];
  const answer = await continuation(await plainSequenceOf(t, tiny("llama")), prompt, 12);
  const [sequence, shapes] = [await createSpeculativeSequence(context), shapesOf(context)];
  sequence.tokenPredictor.setPredictedOutput(answer);
  assert.deepEqual(await take(sequence.evaluate(prompt), 12), answer);
  assert.ok(shapes[0].tokens > prompt.length && shapes[0].outputs > 1, JSON.stringify(shapes));
});

test("predictorOf reaches an enabled sequence, whose predicted output is credited and counted", async (t) => {
  const [context, prompt] = [await contextOf(t, tiny("llama")), noise(60)];
  const plain = await plainSequenceOf(t, tiny("llama"));
  const answer = await continuation(plain, prompt, 60);
  await enableSpeculation(context);
  const sequence = context.getSequence();
  assert.deepEqual([predictorOf(plain), predictorOf(sequence)], [undefined, sequence.tokenPredictor]);
  predictorOf(sequence).setPredictedOutput(answer.with(30, answer[30] + 1));
  await take(sequence.evaluate(prompt), 60);
  const {lastAnswer, bySource} = predictorOf(sequence).stats;
  const {drafted, accepted} = bySource.predictedOutput;
  assert.ok(accepted > 35 && drafted > accepted, JSON.stringify(bySource));
  assert.deepEqual(
    [lastAnswer.acceptedPredictionTokens, lastAnswer.rejectedPredictionTokens],
    [accepted, drafted - accepted],
  );
});
