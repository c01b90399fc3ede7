import assert from "node:assert/strict";
import {test} from "node:test";
import fc from "fast-check";
import {SamplerChain, TokenDataArray} from "foretoken";
import {SEED} from "./support/generate.js";
import {modelOf, sequenceOf, SMALL} from "./support/models.js";

const model = await modelOf(SMALL);
const chain = () => new SamplerChain();
const ofLogits = (...logits) => new TokenDataArray(Float32Array.from(logits));
const names = (sampler) => Array.from({length: sampler.count}, (_, index) => sampler.getName(index));

test("stages are counted, named, cloned and removed", () => {
  const sampler = chain()
    .addTopK(0)
    .addCustom({name: "mine", apply() {}})
    .addDistributionSampler(77);
  assert.deepEqual([sampler.getSeed(2), sampler.getSeed(0)], [77, 2 ** 32 - 1]);
  sampler
    .addClone(sampler, 1)
    .addClone(chain().addXTC(0.5, 0.1, 1, 5), 0)
    .remove(0);
  assert.deepEqual([names(sampler), sampler.getSeed(3)], [["mine", "dist", "mine", "xtc"], 5]);
});

test("sample accepts its token and leaves its argument alone; a custom stage hears of everything", () => {
  const calls = [];
  const stage = {
    apply: () => calls.push("apply"),
    accept: (token) => calls.push(token),
    reset: () => calls.push("reset"),
    dispose: () => calls.push("dispose"),
  };
  const [sampler, array] = [chain().addCustom(stage).addPenalties(8, 1, 0, 10).addGreedySampler(), ofLogits(1, 2)];
  assert.deepEqual([sampler.sample(array), sampler.sample(array)], [1, 0]);
  sampler.reset();
  assert.equal(sampler.sample(array), 1);
  sampler[Symbol.dispose]();
  assert.deepEqual(calls, ["apply", 1, "apply", 0, "reset", "apply", 1, "dispose"]);
  assert.ok(array.equals(ofLogits(1, 2)));
});

test("a stage that is shared by two chains is not disposed under the other", () => {
  let disposals = 0;
  const sampler = chain().addCustom({apply() {}, dispose: () => disposals++});
  sampler.clone().dispose();
  assert.equal(disposals, 0);
  sampler.remove(0);
  assert.equal(disposals, 1);
});

test("an array is built from entries, iterables, logits and maps alike", () => {
  const entries = [
    {id: 0, logit: 1, p: 0},
    {id: 1, logit: 2, p: 0},
  ];
  for (const source of [
    entries,
    entries.values(),
    Float32Array.of(1, 2),
    new Map([
      [0, 1],
      [1, 2],
    ]),
  ]) {
    const array = new TokenDataArray(source);
    assert.deepEqual(
      [array.data, array.selected, array.selectedToken, array.sorted],
      [entries, undefined, undefined, false],
    );
  }
  assert.equal(TokenDataArray.fromIter(entries.toReversed(), true).sorted, true);
});

test("the host's logits give the host's token", async (t) => {
  const sequence = await sequenceOf(t, model);
  const [first, last] = model.tokenize("Good morning");
  const [, {next}] = await sequence.controlledEvaluate([first, [last, {generateNext: {logits: true, token: true}}]]);
  assert.equal(TokenDataArray.fromLogits(next.logits).sampleTokenGreedy(), next.token);
});

test("clones are independent, and equality sees every part", () => {
  const array = ofLogits(1, 2);
  for (const change of [
    (it) => (it.data[0].p = 0.5),
    (it) => it.data.pop(),
    (it) => (it.sorted = true),
    (it) => it.sampleTokenGreedy(),
  ]) {
    const clone = array.clone();
    assert.ok(clone.equals(array));
    change(clone);
    assert.ok(!clone.equals(array) && array.equals(ofLogits(1, 2)));
  }
});

test("a false claim of order does not mislead a stage, and a selection follows its token", () => {
  const array = new TokenDataArray(Float32Array.of(1, 3, 2), true);
  array.applySampler(chain().addGreedySampler().addTopK(2));
  assert.deepEqual([array.selected, array.selectedToken], [0, 1]);
});

test("150,000 logits pass through native and custom stages without becoming objects", (t) => {
  const objects = t.mock.getter(TokenDataArray.prototype, "data");
  const sampler = chain()
    .addCustom((it) => it.modify(({logits}) => (logits[149_999] = 9)))
    .addTopK(40)
    .addGreedySampler();
  assert.equal(sampler.sample(new Float32Array(150_000)), 149_999);
  assert.equal(objects.mock.callCount(), 0);
});

test("bad input gets a coded error and leaves the chain usable", () => {
  const sampler = chain().addGrammar(model, 'root ::= "a"+').addGreedySampler();
  const [a, b] = ["a", "b"].map((text) => model.tokenize(text)[0]);
  const cases = {
    ERR_INVALID_CANDIDATES: [
      () => sampler.sample([]),
      () => sampler.sample(Float32Array.of(1, NaN)),
      () => sampler.sample(Float32Array.of(Infinity)),
      () => sampler.sample(Float32Array.of(-Infinity, -Infinity)),
      () => sampler.sample([{id: b, logit: 1}]),
      () => ofLogits().sampleToken(1),
    ],
    ERR_INVALID_ARGUMENT: [
      () => sampler.sample([{id: 49_152, logit: 1}]),
      () => sampler.sample([{id: -1, logit: 1}]),
      () => sampler.sample([7]),
      () => sampler.apply([]),
      () => sampler.accept(49_152),
      () => sampler.accept(1.5),
      () => sampler.getName(2),
      () => sampler.getSeed(-1),
      () => sampler.remove(2),
      () => sampler.addClone(sampler, 9),
      () => sampler.addTopP(NaN),
      () => sampler.addPenalties(2 ** 30, 1.1),
      () => sampler.addLogitBias(10, [{token: 10, bias: 1}]),
      () => sampler.addGrammar({}, 'root ::= "a"'),
      () => sampler.addGrammar(model, `root ::= "${"a".repeat(2 ** 18)}"`),
      () => sampler.addLazyGrammar(model, 'root ::= "a"', "root", [], [60_000]),
      () => (ofLogits(1).selected = 1),
    ],
    ERR_INVALID_GRAMMAR: [
      () => sampler.addGrammar(model, ""),
      () => sampler.addGrammar(model, "root ::= ("),
      () => sampler.addGrammar(model, 'root ::= root "a" | "a"'),
      () => sampler.addGrammar(model, 'other ::= "a"'),
      () => sampler.addLazyGrammar(model, 'root ::= "a"', "root", ["(["]),
    ],
    ERR_FORBIDDEN_TOKEN: [() => sampler.accept(b), () => sampler.accept(model.tokens.eos)],
    ERR_NOTHING_SELECTED: [() => chain().addTopK(1).sample(ofLogits(1))],
  };
  for (const [code, calls] of Object.entries(cases)) {
    for (const call of calls) {
      sampler.reset();
      assert.throws(call, {code}, String(call));
      assert.equal(sampler.count, 2);
      assert.equal(
        sampler.sample([
          {id: a, logit: 0},
          {id: b, logit: 1},
        ]),
        a,
      );
    }
  }
});

test("a custom stage that throws, spoils the candidates or uses its own chain changes nothing", () => {
  const cause = new Error("mine");
  let sampler;
  for (const [stage, expected] of [
    [
      () => {
        throw cause;
      },
      {code: "ERR_SAMPLER_FAILED", cause},
    ],
    [async () => {}, {code: "ERR_SAMPLER_FAILED", message: /synchronous/}],
    [(it) => (it.data[0].logit = NaN), {code: "ERR_INVALID_CANDIDATES"}],
    [() => sampler.dispose(), {code: "ERR_SAMPLER_FAILED", message: /its own chain/}],
  ]) {
    sampler = chain().addTemperature(2).addCustom(stage).addGreedySampler();
    const array = ofLogits(1, 2);
    assert.throws(() => sampler.apply(array), expected);
    assert.ok(array.equals(ofLogits(1, 2)));
    sampler.remove(1);
    assert.equal(sampler.sample(array), 1);
  }
});

test("a disposed chain refuses everything but dispose", () => {
  const sampler = chain().addGreedySampler();
  sampler.dispose();
  sampler.dispose();
  for (const call of [
    () => sampler.count,
    () => sampler.sample(ofLogits(1)),
    () => sampler.addTopK(1),
    () => chain().addClone(sampler, 0),
  ])
    assert.throws(call, {code: "ERR_DISPOSED"});
});

const number = (min, max) => fc.integer({min: 100 * min, max: 100 * max}).map((hundredths) => hundredths / 100);
const seed = fc.nat();
const stage = (method, ...parameters) => fc.tuple(fc.constant(method), ...parameters);
const filter = fc.oneof(
  stage("addTopK", fc.nat(9)),
  stage("addTopNSigma", number(0, 3)),
  stage("addTopP", number(0, 1), fc.nat(3)),
  stage("addMinP", number(0, 1), fc.nat(3)),
  stage("addTypical", number(0, 1), fc.nat(3)),
  stage("addTemperature", number(-1, 3)),
  stage("addDynamicTemperature", number(0, 2), number(0, 2), number(0, 2)),
  stage("addXTC", number(0, 1), number(0, 1), fc.nat(3), seed),
  stage("addPenalties", fc.nat(9), number(0.5, 2), number(-1, 1), number(-1, 1)),
  stage("addDry", fc.constant(model), fc.constant([]), number(0, 2), number(1, 2), fc.nat(2), fc.nat(9)),
);
const selector = fc.oneof(
  stage("addDistributionSampler", seed),
  stage("addMirostat1Sampler", fc.constant(12), seed, number(0, 6), number(0, 1), fc.integer({min: 2, max: 100})),
  stage("addMirostat2Sampler", seed, number(0, 6), number(0, 1)),
);
const recipe = fc.tuple(fc.array(filter, {maxLength: 4}), selector).map(([filters, last]) => [...filters, last]);
const build = (stages) => stages.reduce((sampler, [method, ...parameters]) => sampler[method](...parameters), chain());
const rows = fc.array(fc.float32Array({minLength: 1, maxLength: 12, min: -30, max: 30, noNaN: true}), {
  minLength: 2,
  maxLength: 8,
});
const check = (predicate) => fc.assert(fc.property(recipe, rows, predicate), {seed: SEED, numRuns: 500});

test("the same seeds give the same tokens, also after a reset", () => {
  check((stages, logits) => {
    const [first, second] = [build(stages), build(stages)];
    const tokens = logits.map((row) => first.sample(row));
    first.reset();
    for (const sampler of [first, second])
      assert.deepEqual(
        logits.map((row) => sampler.sample(row)),
        tokens,
      );
  });
});

test("a clone behaves as its original", () => {
  check((stages, [first, ...rest]) => {
    const original = build(stages);
    original.sample(first);
    const clone = original.clone();
    for (const row of rest) assert.equal(clone.sample(row), original.sample(row));
  });
});

test("probabilities sum to 1, and the selected token is possible", () => {
  check((stages, [logits]) => {
    const {data, selected} = new TokenDataArray(logits).withSampler(build(stages));
    assert.ok(Math.abs(data.reduce((sum, {p}) => sum + p, 0) - 1) < 1e-4);
    assert.ok(data[selected].logit > -Infinity);
  });
});

test("a whole vocabulary's logits give the token that the same candidates do", () => {
  const chains = [
    () => new SamplerChain().addGreedySampler(),
    ...[1, 7, 40, 5000].map((k) => () => new SamplerChain().addTopK(k).addTemperature(9).addDistributionSampler(k)),
    () => new SamplerChain().addGreedySampler().addTemperature(9).addDistributionSampler(1),
  ];
  for (const [at, make] of chains.entries()) {
    const [direct, copied] = [make(), make()];
    for (let salt = 1; salt <= 20; salt++) {
      const logits = Float32Array.from({length: 3001}, (_, id) => (((id + at) * 7919 * salt) % 10_007) / 500 - 10);
      assert.equal(direct.sample(logits), copied.sample(new TokenDataArray(logits)));
      assert.throws(() => direct.sample(logits.with(2999, NaN)), {code: "ERR_INVALID_CANDIDATES"});
    }
  }
});
