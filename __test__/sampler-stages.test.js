// Each stage against values worked out from its definition.

import assert from "node:assert/strict";
import {test} from "node:test";
import {SamplerChain, TokenDataArray} from "foretoken";
import {modelOf, SMALL} from "./support/models.js";

const model = await modelOf(SMALL);
const chain = () => new SamplerChain();
const token = (text) => model.tokenize(text)[0];
const P = [0.4, 0.3, 0.2, 0.1];
const ofProbabilities = (probabilities = P) => new TokenDataArray(Float32Array.from(probabilities, Math.log));
const ofLogits = (...logits) => new TokenDataArray(Float32Array.from(logits));
const ofTokens = (tokens) => new TokenDataArray(tokens.map((id) => ({id, logit: 0})));
const left = (array) =>
  array.data
    .filter(({logit}) => logit > -Infinity)
    .map(({id}) => id)
    .toSorted((a, b) => a - b);
const logitsOf = (array) => array.data.map(({logit}) => logit);

function assertClose(actual, expected, tolerance = 1e-4) {
  assert.equal(actual.length, expected.length);
  actual.forEach((value, index) =>
    assert.ok(
      value === expected[index] || Math.abs(value - expected[index]) < tolerance,
      `${actual} is not ${expected}`,
    ),
  );
}

test("greedy selects the highest logit", () => {
  assert.equal(
    chain()
      .addGreedySampler()
      .sample(ofLogits(1, 5, 3)),
    1,
  );
});

test("distribution draws by the softmax", () => {
  const [sampler, counts] = [chain().addDistributionSampler(1), [0, 0, 0, 0]];
  assertClose(
    ofProbabilities()
      .withSampler(sampler)
      .data.map(({p}) => p),
    P,
  );
  for (let draw = 0; draw < 4000; draw++) counts[sampler.sample(ofProbabilities())] += 1 / 4000;
  assertClose(counts, P, 0.03);
});

test("Mirostat 1 keeps the k that Zipf's law gives for twice tau", () => {
  // With p ∝ 1/rank², s is 2, and k = (2^mu / (1 - 1/N))^(1/2) = 8.04 for mu = 6.
  const zipf = ofProbabilities(Array.from({length: 100}, (_, index) => (index + 1) ** -2));
  assert.deepEqual(left(zipf.withSampler(chain().addMirostat1Sampler(100, 1, 3, 0.1, 50))), [0, 1, 2, 3, 4, 5, 6, 7]);
});

test("Mirostat 2 drops surprises above mu, and moves mu by the error", () => {
  // Surprises are 1.32, 1.74, 2.32 and 3.32 bits, and mu starts at 1.5. A sure token then raises it by 0.75.
  const sampler = chain().addMirostat2Sampler(1, 0.75, 1);
  assert.deepEqual(left(ofProbabilities().withSampler(sampler)), [0]);
  assert.deepEqual(left(ofProbabilities().withSampler(sampler)), [0, 1]);
  sampler.reset();
  assert.deepEqual(left(ofProbabilities().withSampler(sampler)), [0]);
});

test("top-k keeps the k highest in order, and nothing changes for 0", () => {
  const array = ofLogits(1, 5, 3, 4).withSampler(chain().addTopK(2));
  assert.deepEqual([array.data.map(({id}) => id), array.sorted], [[1, 3], true]);
  assert.ok(ofLogits(1, 5).withSampler(chain().addTopK(0)).equals(ofLogits(1, 5)));
});

test("top-n-sigma keeps what is within n deviations of the highest", () => {
  // The deviation is √5 = 2.24.
  assert.deepEqual(left(ofLogits(0, 2, 4, 6).withSampler(chain().addTopNSigma(1))), [2, 3]);
  assert.deepEqual(left(ofLogits(0, 2, 4, 6).withSampler(chain().addTopNSigma(2))), [1, 2, 3]);
});

test("top-p and min-p cut where their sums and ratios say, down to minKeep", () => {
  assert.deepEqual(left(ofProbabilities().withSampler(chain().addTopP(0.65))), [0, 1]);
  assert.deepEqual(left(ofProbabilities().withSampler(chain().addTopP(0.1, 3))), [0, 1, 2]);
  assert.deepEqual(left(ofProbabilities().withSampler(chain().addMinP(0.45))), [0, 1, 2]);
  assert.deepEqual(left(ofProbabilities().withSampler(chain().addMinP(0.9, 2))), [0, 1]);
  assert.deepEqual(left(ofProbabilities().withSampler(chain().addMinP(1.05))), [0]);
});

test("typical keeps the surprises nearest to the entropy, also beside an impossible token", () => {
  // The entropy is 1.28 nats; the surprises are 0.92, 1.20, 1.61 and 2.30.
  assert.deepEqual(left(ofProbabilities([...P, 0]).withSampler(chain().addTypical(0.45))), [1, 2]);
});

test("temperature divides the logits, and 0 leaves only the highest", () => {
  assertClose(logitsOf(ofLogits(1, -3).withSampler(chain().addTemperature(0.5))), [2, -6]);
  assertClose(logitsOf(ofLogits(1, 3, 2).withSampler(chain().addTemperature(0))), [-Infinity, 3, -Infinity]);
});

test("dynamic temperature follows the relative entropy", () => {
  const relative = -P.reduce((sum, p) => sum + p * Math.log(p), 0) / Math.log(4);
  const temperature = 0.5 + relative ** 2;
  assertClose(
    logitsOf(ofProbabilities().withSampler(chain().addDynamicTemperature(1, 0.5, 2))),
    P.map((p) => Math.log(p) / temperature),
  );
});

test("XTC drops all but the last token above its threshold", () => {
  assert.deepEqual(left(ofProbabilities().withSampler(chain().addXTC(1, 0.15, 1, 1))), [2, 3]);
  assert.deepEqual(left(ofProbabilities().withSampler(chain().addXTC(0, 0.15, 1, 1))), [0, 1, 2, 3]);
});

test("infill merges tokens that begin alike, and ends when ending is likely", () => {
  const infill = (entries) =>
    new TokenDataArray(entries.map(([id, p]) => ({id, logit: Math.log(p)}))).withSampler(
      chain().addFillInMiddleInfill(model),
    );
  const merged = infill([
    [token("the"), 0.5],
    [token("there"), 0.2],
    [token("then"), 0.2],
    [token("cat"), 0.1],
  ]);
  assert.deepEqual(left(merged), [token("the")]);
  assert.deepEqual(
    left(
      infill([
        [token("the"), 0.7],
        [model.tokens.eos, 0.3],
      ]),
    ),
    [model.tokens.eos],
  );
});

test("a grammar allows what may come next, and the end only at the end", () => {
  const [yes, no, stop, {eos}] = [token("yes"), token("no"), token("."), model.tokens];
  const sampler = chain().addGrammar(model, 'start ::= "yes" "."', "start");
  for (const next of [yes, stop, eos]) {
    assert.deepEqual(left(ofTokens([yes, no, stop, eos]).withSampler(sampler)), [next]);
    sampler.accept(next);
  }
});

test("a lazy grammar holds from its pattern or its token on, also in a clone and after a reset", () => {
  const [open, yes, no] = [token("<"), token("yes"), token("no")];
  for (const [patterns, tokens] of [
    [["[\\s\\S]*?(<)"], []],
    [[], [open]],
  ]) {
    const sampler = chain().addLazyGrammar(model, 'root ::= "<yes"', "root", patterns, tokens);
    const allowed = (it) => left(ofTokens([yes, no]).withSampler(it)).length;
    sampler.accept(no);
    assert.equal(allowed(sampler), 2);
    sampler.accept(open);
    assert.deepEqual([allowed(sampler), allowed(sampler.clone())], [1, 1]);
    sampler.reset();
    assert.equal(allowed(sampler), 2);
  }
});

test("penalties count the last accepted tokens", () => {
  const sampler = chain().addPenalties(3, 2, 0.5, 0.25);
  for (const accepted of [2, 0, 0, 1]) sampler.accept(accepted);
  assertClose(logitsOf(ofLogits(4, -1, 4).withSampler(sampler)), [4 / 2 - 1 - 0.25, -1 * 2 - 0.5 - 0.25, 4]);
});

test("DRY punishes the token that would continue a repetition, unless a breaker is in it", () => {
  const [a, b, c, d] = [" one", " two", " three", " four"].map(token);
  for (const [breakers, penalty] of [
    [[], 0.8 * 2 ** (3 - 2)],
    [["three"], 0],
  ]) {
    const sampler = chain().addDry(model, breakers, 0.8, 2, 2);
    for (const accepted of [a, b, c, d, a, b, c]) sampler.accept(accepted);
    assertClose(logitsOf(ofTokens([d, a]).withSampler(sampler)), [-penalty, 0]);
  }
});

test("logit bias adds, forbids and forces", () => {
  const biases = [
    {token: 0, bias: 1.5},
    {token: 2, bias: -Infinity},
  ];
  assertClose(logitsOf(ofLogits(1, 1, 1).withSampler(chain().addLogitBias(3, biases))), [2.5, 1, -Infinity]);
  assert.equal(
    chain()
      .addLogitBias(3, [{token: 1, bias: Infinity}])
      .addDistributionSampler(1)
      .sample(ofLogits(9, 0, 9)),
    1,
  );
});

test("a custom stage changes the candidates in place, as objects or as columns", () => {
  const sampler = chain()
    .addTopK(3)
    .addCustom((candidates) => void (candidates.data[2].logit = 50))
    .addTopK(2)
    .addCustom((candidates) => candidates.modify((columns) => void ((columns.size = 1), (columns.logits[0] += 1))))
    .addGreedySampler();
  const array = ofLogits(1, 5, 3, 4).withSampler(sampler);
  assert.deepEqual([array.selectedToken, logitsOf(array)], [2, [51]]);
});
