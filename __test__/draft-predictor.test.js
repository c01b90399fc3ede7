// DraftSequenceTokenPredictor, called directly. The whole suite runs on each backend.

import assert from "node:assert/strict";
import {describe, test} from "node:test";
import fc from "fast-check";
import {createSpeculativeSequence, DraftSequenceTokenPredictor, loadDraftSequence, SamplerChain} from "foretoken";
import {LlamaGrammarEvaluationState, TokenBias} from "node-llama-cpp";
import {continuation, noise, SEED, take, warningsOf} from "./support/generate.js";
import {
  contextOf,
  hostOnlySequenceOf,
  llama,
  modelOf,
  plainSequenceOf,
  sequenceOf,
  SMALL,
  tiny,
} from "./support/models.js";

const RANDOM = tiny("llama");
const PROMPT = noise(20);

const BACKENDS = {
  native: (t, path, options) => sequenceOf(t, path, options),
  host: hostOnlySequenceOf,
};

for (const [backend, open] of Object.entries(BACKENDS)) {
  /** The target is the same model, so that its plain decoding is the reference. */
  async function setUp(t, options, {path = RANDOM, stateTokens = PROMPT, inherited = {}, contextOptions} = {}) {
    const targetSequence = await sequenceOf(t, path);
    const predictor = new DraftSequenceTokenPredictor(await open(t, path, contextOptions), {
      maxTokens: 5,
      minConfidence: 0,
      ...options,
    });
    t.after(() => predictor.dispose());
    const reset = (tokens, evaluateOptions = inherited) =>
      predictor.reset({targetSequence, stateTokens: tokens, evaluateOptions});
    await reset(stateTokens);
    assert.equal(predictor.stats.backend, backend);
    const greedy = (tokens, evaluateOptions, count = predictor.maxTokens) =>
      continuation(targetSequence, tokens, count, evaluateOptions);
    return {predictor, reset, greedy, model: targetSequence.model};
  }

  describe(`on the ${backend} backend`, () => {
    test("drafts are the real model's greedy continuation, after right and wrong pushes", async (t) => {
      const state = (await modelOf(SMALL)).tokenize("The days of the week are Monday, Tuesday,");
      const {predictor, greedy} = await setUp(t, {}, {path: SMALL, stateTokens: state});
      for (const choose of [
        (draft) => draft.slice(0, 2),
        (draft) => [draft[0], 28],
        (draft) => [...draft, 28],
        () => [],
      ]) {
        const draft = await predictor.predictTokens();
        assert.deepEqual(draft, await greedy(state));
        const pushed = choose(draft);
        state.push(...pushed);
        predictor.pushTokens(pushed);
        pushed.fill(9);
      }
    });

    test("under any order of calls, every promise settles and no draft is stale", async (t) => {
      const {predictor, reset, greedy} = await setUp(t, {maxTokens: 3});
      const call = fc.tuple(
        fc.constantFrom("reset", "right", "wrong", "predict", "predict", "stop", "hold", "wait"),
        fc.nat(5),
      );
      const property = fc.asyncProperty(fc.array(call, {minLength: 5, maxLength: 16}), async (calls) => {
        let state = PROMPT;
        const [promises, drafts] = [[reset(state)], []];
        const push = (token) => {
          state = [...state, token];
          predictor.pushTokens([token]);
        };
        for (const [kind, number] of calls) {
          if (kind === "reset") promises.push(reset((state = [...state.slice(0, 4 * number), 300 + number])));
          else if (kind === "right") push((await greedy(state, {}, 1))[0]);
          else if (kind === "wrong") push(400 + number);
          else if (kind === "predict")
            promises.push(predictor.predictTokens().then((draft) => drafts.push([state, draft])));
          else if (kind === "wait") await Promise.all(promises);
          else predictor.stop(kind === "hold");
        }
        await Promise.all(promises);
        for (const [tokens, draft] of drafts) assert.deepEqual(draft, (await greedy(tokens)).slice(0, draft.length));
        push(500);
        assert.deepEqual(await predictor.predictTokens(), await greedy(state));
      });
      await fc.assert(property, {seed: SEED, numRuns: 25});
    });

    for (const name of ["llama", "sliding-window", "recurrent", "hybrid"]) {
      test(`a ${name} draft follows edits of old history, wrong pushes and unrelated prompts`, async (t) => {
        const long = noise(300);
        const {predictor, reset, greedy} = await setUp(
          t,
          {},
          {path: tiny(name), stateTokens: long, contextOptions: {batchSize: 32}},
        );
        for (const state of [long, long.with(40, 777), long.slice(0, 100), noise(6, 5)]) {
          await reset(state);
          const draft = await predictor.predictTokens();
          assert.deepEqual(draft, await greedy(state));
          predictor.pushTokens([draft[0], 555]);
          assert.deepEqual(await predictor.predictTokens(), await greedy([...state, draft[0], 555]));
        }
      });
    }

    test("a context of 256 with batches of 32 drafts on through a prompt of 2,000 tokens", async (t) => {
      const {predictor} = await setUp(
        t,
        {},
        {stateTokens: noise(2000), contextOptions: {contextSize: 256, batchSize: 32}},
      );
      for (let round = 0; round < 60; round++) {
        const draft = await predictor.predictTokens();
        assert.equal(draft.length, 5);
        predictor.pushTokens([...draft.slice(0, 3), 600 + round]);
      }
    });

    test("contextShift's functions choose what the draft forgets", async (t) => {
      const calls = [];
      const strategy = ({sequence, size}) => {
        calls.push([sequence.contextTokens.length, size]);
        return [{start: 10, end: 200}];
      };
      const state = noise(300);
      const evaluateOptions = {contextShift: {size: async (sequence) => sequence.nextTokenIndex / 10, strategy}};
      const {predictor, greedy} = await setUp(
        t,
        {evaluateOptions},
        {stateTokens: state, contextOptions: {contextSize: 256}},
      );
      assert.deepEqual(await predictor.predictTokens(), await greedy(state.toSpliced(10, 190)));
      assert.equal(calls.length, 1);
      assert.ok(calls[0][0] === 300 && calls[0][1] > 44 + 30);
    });

    test("minConfidence ends a draft before the first doubtful token", async (t) => {
      const reference = await plainSequenceOf(t, SMALL);
      const stateTokens = reference.model.tokenize(
        "1, 2, 3, 4, 5. The capital of France is Paris. The capital of Italy is",
      );
      const items = await take(reference.evaluateWithMetadata(stateTokens, {confidence: true}), 8);
      const sure = items.findIndex(({confidence}) => confidence < 0.6);
      assert.ok(sure > 0);
      const {predictor} = await setUp(t, {maxTokens: 8, minConfidence: undefined}, {path: SMALL, stateTokens});
      assert.deepEqual(
        await predictor.predictTokens(),
        items.slice(0, sure).map(({token}) => token),
      );
    });

    test("bias and penalties have the host's effect: inherited, overridden and as functions", async (t) => {
      const {greedy, model} = await setUp(t, {});
      const plain = await greedy(PROMPT);
      const [ban, lift] = [
        TokenBias.for(model).set([plain[0]], "never"),
        TokenBias.for(model).set([4242], {logit: 200}),
      ];
      const penalty = {punishTokens: plain.slice(0, 2), penalty: 1.5, presencePenalty: 20};
      const cases = [
        {tokenBias: ban},
        {tokenBias: () => lift},
        {repeatPenalty: penalty},
        {repeatPenalty: {...penalty, punishTokens: () => [plain[0]]}},
      ];
      for (const options of cases) {
        const expected = await greedy(PROMPT, options);
        assert.notDeepEqual(expected, plain);
        assert.deepEqual(await (await setUp(t, {}, {inherited: options})).predictor.predictTokens(), expected);
        const inherited = {tokenBias: options.tokenBias && TokenBias.for(model).set([1], "never")};
        assert.deepEqual(
          await (await setUp(t, {evaluateOptions: options}, {inherited})).predictor.predictTokens(),
          expected,
        );
      }
    });

    test("a function's new value counts from the next draft", async (t) => {
      let forced = 1000;
      const model = await modelOf(RANDOM);
      const {predictor} = await setUp(
        t,
        {maxTokens: 2},
        {inherited: {tokenBias: () => TokenBias.for(model).set([forced], 1)}},
      );
      assert.deepEqual(await predictor.predictTokens(), [1000, 1000]);
      forced = 2000;
      predictor.pushTokens([1000]);
      assert.deepEqual(await predictor.predictTokens(), [2000, 2000]);
    });

    test("temperature, seed, topK, topP and minP have their effects", async (t) => {
      const draftWith = async (evaluateOptions, inherited, minConfidence = 0) =>
        (await setUp(t, {evaluateOptions, minConfidence}, {inherited})).predictor.predictTokens();
      const likeliest = await draftWith({});
      const hot = {temperature: 50, seed: 1};
      const drawn = await draftWith(hot);
      assert.notDeepEqual(drawn, likeliest);
      assert.deepEqual(await draftWith({temperature: 50}, {seed: 1}), drawn);
      assert.notDeepEqual(await draftWith({...hot, seed: 2}), drawn);
      for (const cut of [{topK: 1}, {topP: 0}, {minP: 1}]) {
        assert.deepEqual(await draftWith({...hot, ...cut}), likeliest);
        assert.deepEqual(await draftWith(hot, cut), likeliest);
      }
      // The target's temperature leaves the likeliest token the best draft, but a less certain one.
      assert.deepEqual(await draftWith({}, hot), likeliest);
      assert.deepEqual(await draftWith({}, {...hot, topP: 1}, 0.5), []);
    });

    test("drafts follow the target's grammar as it moves", async (t) => {
      const model = await modelOf(SMALL);
      const grammar = await (await llama()).createGrammar({grammar: 'root ::= " 5, 7, 9, 11, 13"'});
      const inherited = {grammarEvaluationState: new LlamaGrammarEvaluationState({model, grammar})};
      const {predictor} = await setUp(t, {}, {path: SMALL, stateTokens: model.tokenize("1, 2, 3, 4,"), inherited});
      assert.equal(model.detokenize(await predictor.predictTokens()).trim(), "5, 7");
      predictor.pushTokens(model.tokenize(" 5, 7,"));
      assert.equal(model.detokenize(await predictor.predictTokens()).trim(), "9, 1");
    });

    test("a user's chain chooses the tokens, and forgets refuted ones", async (t) => {
      const heard = [];
      const stage = {
        tokens: [],
        apply: () => void heard.push([...stage.tokens]),
        accept: (token) => void stage.tokens.push(token),
        reset: () => void (stage.tokens = []),
      };
      const sampler = new SamplerChain().addCustom(stage).addPenalties(64, 1, 0, 1000).addGreedySampler();
      const model = await modelOf(SMALL);
      const stateTokens = model.tokenize(" one two one two one two one two one two");
      const [one, two] = stateTokens;
      const {predictor} = await setUp(t, {sampler, maxTokens: 3}, {path: SMALL, stateTokens});
      const draft = await predictor.predictTokens();
      assert.deepEqual(draft.slice(0, 2), [one, two]);
      assert.notEqual(draft[2], one);

      // Had the penalty kept the refuted `one`, it could not come next.
      predictor.pushTokens([two]);
      assert.equal((await predictor.predictTokens())[0], one);
      assert.deepEqual(heard.slice(0, 5), [[], [one], [one, two], [two], [two, one]]);
    });

    test("stop(true) holds the model until its draft is used up", async (t) => {
      const {predictor, greedy} = await setUp(t, {maxTokens: 3});
      const expected = await greedy(PROMPT, {}, 6);
      await predictor.predictTokens();
      predictor.stop(true);
      predictor.pushTokens(expected.slice(0, 1));
      assert.deepEqual(await predictor.predictTokens(), expected.slice(1, 3));
      predictor.pushTokens(expected.slice(1, 3));
      assert.deepEqual(await predictor.predictTokens(), expected.slice(3));
    });

    test("disposal settles a waiting call, and leaves the sequence usable", async (t) => {
      const {predictor, reset} = await setUp(t, {maxTokens: 200});
      const waiting = predictor.predictTokens();
      predictor[Symbol.dispose]();
      assert.deepEqual(await waiting, []);
      await reset(PROMPT);
      assert.deepEqual(await predictor.predictTokens(), []);
      assert.equal(predictor.draftSequence.disposed, false);
    });

    test("vocabularies that differ by 128 padding tokens work in both directions", async (t) => {
      for (const [target, draft] of [
        ["padded", "llama"],
        ["llama", "padded"],
      ]) {
        const model = await modelOf(tiny(target));
        const tokenBias = TokenBias.for(model).set([49_200], {logit: 500});
        const tokenPredictor = new DraftSequenceTokenPredictor(await open(t, tiny(draft)), {
          minTokens: 3,
          minConfidence: 0,
          evaluateOptions: {tokenBias},
        });
        const sequence = await createSpeculativeSequence(await contextOf(t, model), {tokenPredictor});
        const prompt = target === "padded" ? [...PROMPT, 49_279] : PROMPT;
        assert.deepEqual(
          await take(sequence.evaluate(prompt), 12),
          await continuation(await plainSequenceOf(t, model), prompt, 12),
        );
        assert.ok(tokenPredictor.stats.accepted > 0);
      }
    });

    const FAULTS = {
      "its sequence is disposed": (draft) => draft.dispose(),
      "an option throws": (_, options) => (options.isBroken = true),
    };
    for (const [name, inject] of Object.entries(FAULTS)) {
      test(`when ${name} mid-run, the answer completes and the cause is reported once`, async (t) => {
        const [draft, state] = [await open(t, RANDOM), {}];
        const tokenBias = () => (state.isBroken ? assert.fail("injected") : TokenBias.for(draft.model));
        const tokenPredictor = new DraftSequenceTokenPredictor(draft, {
          minTokens: 2,
          minConfidence: 0,
          evaluateOptions: {tokenBias},
        });
        const sequence = await createSpeculativeSequence(await contextOf(t, RANDOM), {tokenPredictor});
        const answer = [];
        let warnings;
        for await (const token of sequence.evaluate(PROMPT)) {
          if (answer.push(token) === 30) break;
          if (answer.length !== 8) continue;
          warnings = warningsOf(t);
          await inject(draft, state);
        }
        assert.deepEqual(answer, await continuation(await plainSequenceOf(t, RANDOM), PROMPT, 30));
        assert.match(tokenPredictor.stats.offReason, /disposed|injected/);
        assert.deepEqual(warnings, [tokenPredictor.stats.offReason]);
      });
    }
  });
}

test("options have the host's defaults and clamping", async (t) => {
  const draft = await loadDraftSequence({modelPath: RANDOM});
  t.after(() => draft.dispose());
  const read = (options) => {
    const {draftSequence, minTokens, maxTokens, minConfidence} = new DraftSequenceTokenPredictor(draft, options);
    assert.equal(draftSequence, draft);
    return [minTokens, maxTokens, minConfidence];
  };
  assert.deepEqual(read(), [0, 16, 0.6]);
  assert.deepEqual(read({minTokens: -3, maxTokens: 4.9, minConfidence: 7}), [0, 4, 1]);
  assert.deepEqual(read({minTokens: 20.5, minConfidence: -1}), [20, 20, 0]);
});

test("wrong arguments throw coded errors", async (t) => {
  const [draft, targetSequence] = [await sequenceOf(t, RANDOM), await sequenceOf(t, RANDOM)];
  const code = "ERR_INVALID_ARGUMENT";
  assert.throws(() => new DraftSequenceTokenPredictor({}), {code});
  for (const options of [
    null,
    {maxTokens: NaN},
    {minTokens: "2"},
    {sampler: {}},
    {evaluateOptions: {topK: "a"}},
    {evaluateOptions: {repeatPenalty: {}}},
  ])
    assert.throws(() => new DraftSequenceTokenPredictor(draft, options), {code});
  assert.throws(() => new DraftSequenceTokenPredictor(draft, {maxTokens: 1025}), {code: "ERR_LIMIT_EXCEEDED"});

  const predictor = new DraftSequenceTokenPredictor(draft);
  for (const tokens of ["abc", [-1], [1.5], [2 ** 31], [undefined]])
    assert.throws(() => predictor.pushTokens(tokens), {code});
  for (const options of [undefined, {stateTokens: [1]}, {targetSequence}, {targetSequence: draft, stateTokens: [1]}])
    await assert.rejects(predictor.reset(options), {code});
  await assert.rejects(predictor.reset({targetSequence, stateTokens: new Uint32Array(2 ** 23 + 1)}), {
    code: "ERR_LIMIT_EXCEEDED",
  });
  await draft.dispose();
  assert.throws(() => new DraftSequenceTokenPredictor(draft), {code: "ERR_DISPOSED"});
});
