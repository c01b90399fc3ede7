// What a caller gets for wrong options, and for predictors and sequences that are reused.

import assert from "node:assert/strict";
import {once} from "node:events";
import {test} from "node:test";
import {setTimeout} from "node:timers/promises";
import * as foretoken from "foretoken";
import {noise, Oracle, take, warningsOf} from "./support/generate.js";
import {contextOf, DRAFT, sequenceOf, tiny} from "./support/models.js";

const {AdaptiveTokenPredictor, createSpeculativeSequence, DraftSequenceTokenPredictor, loadDraftSequence} = foretoken;
const {NgramTokenPredictor, setLogger, TokenDataArray} = foretoken;

test("wrong options get a coded error, and take no sequence", async (t) => {
  const context = await contextOf(t, tiny("llama"));
  const both = {draftModelPath: DRAFT, tokenPredictor: new NgramTokenPredictor()};
  const wrong = [{signal: {}}, {onLoadProgress: 1}, {contextShift: null}, {checkpoints: 3}, {draftModelPath: 5}];
  const invalid = {code: "ERR_INVALID_ARGUMENT"};
  await assert.rejects(createSpeculativeSequence({}), invalid);
  for (const options of [null, both, {tokenPredictor: {}}, {tokenPredictor: null}, ...wrong])
    await assert.rejects(createSpeculativeSequence(context, options), invalid);

  const predictor = new AdaptiveTokenPredictor({draftSequence: await sequenceOf(t, tiny("llama"))});
  const evaluateOptions = {grammarEvaluationState: {}};
  await assert.rejects(
    predictor.reset({targetSequence: context.getSequence(), stateTokens: [1], evaluateOptions}),
    invalid,
  );
  await assert.rejects(createSpeculativeSequence(context), {code: "ERR_LIMIT_EXCEEDED", message: /No sequences left/});
});

test("an endless or huge list is refused", () => {
  const endless = {[Symbol.iterator]: () => ({next: () => ({value: {id: 1, logit: 0}})})};
  for (const list of [endless, Array(2 ** 32 - 1)])
    assert.throws(() => new TokenDataArray(list), {code: "ERR_LIMIT_EXCEEDED"});
});

test("an unknown option gets a warning that names the nearest real one", async (t) => {
  const context = await contextOf(t, tiny("llama"), {sequences: 2});
  const withoutLogger = once(process, "warning");
  await createSpeculativeSequence(context, {draftModel: DRAFT});
  assert.match((await withoutLogger)[0].message, /no option 'draftModel'\. The nearest is draftModelPath\./);

  const warnings = warningsOf(t);
  await createSpeculativeSequence(context, {draftPath: "", kernels: true, other: undefined});
  const draft = await loadDraftSequence({modelPath: tiny("llama"), thread: 1});
  t.after(() => draft.dispose());
  new AdaptiveTokenPredictor({maxToken: 3}).dispose();
  new NgramTokenPredictor({ngram: 3}).dispose();
  new DraftSequenceTokenPredictor(draft, {minconfidence: 0, evaluateOptions: {temp: 1}}).dispose();
  assert.deepEqual(warnings.flatMap((warning) => /nearest is (\w+)/.exec(warning)?.[1] ?? []).slice(0, 5), [
    "draftModelPath",
    "threads",
    "maxTokens",
    "ngramSize",
    "minConfidence",
  ]);
});

test("a predictor serves one live sequence, and none once it is disposed", async (t) => {
  const context = await contextOf(t, tiny("llama"), {sequences: 4});
  const onHostLoop = (tokenPredictor) => take(context.getSequence({tokenPredictor}).evaluate(noise(3)), 2);
  const [ours, theirs] = [new NgramTokenPredictor(), new Oracle([])];
  const first = await createSpeculativeSequence(context, {tokenPredictor: ours});
  await createSpeculativeSequence(context, {tokenPredictor: theirs});
  for (const tokenPredictor of [ours, theirs])
    await assert.rejects(createSpeculativeSequence(context, {tokenPredictor}), {code: "ERR_PREDICTOR_IN_USE"});
  await assert.rejects(onHostLoop(ours), {code: "ERR_PREDICTOR_IN_USE"});

  await first.dispose();
  await assert.rejects(createSpeculativeSequence(context, {tokenPredictor: ours}), {code: "ERR_DISPOSED"});
  await assert.rejects(onHostLoop(ours), {code: "ERR_DISPOSED"});
});

test("disposing in the middle of a draft model's batch logs no fault", async (t) => {
  const draft = await loadDraftSequence({modelPath: DRAFT, contextSize: 2048});
  const predictor = new DraftSequenceTokenPredictor(draft, {minTokens: 1});
  const targetSequence = await sequenceOf(t, tiny("llama"));
  const faults = [];
  setLogger((level, message) => level !== "debug" && faults.push(message));
  t.after(() => setLogger(undefined));
  const reading = predictor.reset({targetSequence, stateTokens: noise(2000)});
  await setTimeout(100);
  predictor.dispose();
  await Promise.all([reading, draft.dispose()]);
  await setTimeout(20);
  assert.deepEqual(faults, []);
});
