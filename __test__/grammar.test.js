// The samplers' grammars allow what the host's do, and no grammar or trigger makes them loop.

import assert from "node:assert/strict";
import {test} from "node:test";
import fc from "fast-check";
import {SamplerChain, TokenDataArray} from "foretoken";
import {LlamaGrammarEvaluationState} from "node-llama-cpp";
import {GrammarCursor} from "../dist/host/grammar.js";
import {SEED} from "./support/generate.js";
import {llama, modelOf, tiny} from "./support/models.js";

const model = await modelOf(tiny("llama"));
const SIZE = 49_152;

function allowedBy(chain) {
  const ids = [];
  const candidates = new TokenDataArray(new Float32Array(SIZE)).withSampler(chain);
  candidates.modify((columns) => columns.logits.forEach((logit, at) => logit === 0 && ids.push(columns.ids[at])));
  return ids.filter((id) => !model.isEogToken(id));
}

const schema = {type: "object", properties: {name: {type: "string"}, tags: {type: "array", items: {type: "number"}}}};
const GRAMMARS = {
  JSON: (await (await llama()).getGrammarFor("json")).grammar,
  "a JSON schema": (await (await llama()).createGrammarForJsonSchema(schema)).grammar,
  "counts and groups": 'root ::= ("ab" | [0-9]{2,4})+ x{1,} "."? # a comment\nx ::= (\n  " " [^a-y\\n]{3}\n)',
  "characters of several bytes": 'root ::= ([\\u4e00-\\u4e80] | "\\U0001F600" | [é-ü] "\\x41" . )*',
  "endless repeats of what may be empty":
    'root ::= ([k]*)* (ws item?)+ ("a"?){3,} x{0}\nitem ::= [0-9]+\nws ::= [ ]*\nx ::= "x"',
  "whole tokens": 'root ::= (<[500]> | <[501]>){2} "a" [a-c]+',
};

for (const [name, text] of Object.entries(GRAMMARS)) {
  test(`a grammar with ${name} allows the same tokens as the host's`, async () => {
    const grammar = await (await llama()).createGrammar({grammar: text});
    const property = fc.property(fc.array(fc.nat(), {minLength: 10, maxLength: 10}), (choices) => {
      const ours = new SamplerChain().addGrammar(model, text);
      const theirs = GrammarCursor.of(model, new LlamaGrammarEvaluationState({model, grammar}));
      for (const choice of choices) {
        const allowed = allowedBy(ours);
        // The host answers for one token at a time, so it is asked about the single bytes and a sample of the rest.
        const isAsked = (id) => !model.isEogToken(id) && (id < 520 || id % 97 === choice % 97);
        const asked = Array.from({length: SIZE}, (_, id) => id).filter(isAsked);
        assert.deepEqual(
          allowed.filter(isAsked),
          asked.filter((id) => theirs.allows(id)),
        );
        const token = allowed[choice % (choice % 2 ? allowed.length : Math.min(allowed.length, 200))];
        if (token === undefined) return;
        ours.accept(token);
        assert.ok(theirs.advance(token));
      }
    });
    fc.assert(property, {seed: SEED, numRuns: 3, endOnFailure: true});
  });
}

const doubling = (next) =>
  ["root ::= r0", ...Array.from({length: 40}, (_, at) => `r${at} ::= ${next(`r${at + 1}`)}`), 'r40 ::= "a"'].join("\n");

test("a grammar that could not be followed to its end is refused", () => {
  for (const text of [
    'root ::= "a"{5,2}',
    'root ::= x root "a" | "b"\nx ::= "c"?',
    'root ::= "a"{99999999999999999999}',
    doubling((rule) => `${rule} "x" | ${rule} "y"`),
  ])
    assert.throws(
      () => allowedBy(new SamplerChain().addGrammar(model, text)),
      {code: "ERR_INVALID_GRAMMAR"},
      text.slice(0, 60),
    );
});

test("a token can be named by its text, or ruled out", () => {
  const chain = new SamplerChain().addGrammar(model, "root ::= <|im_start|> !<[501]>");
  const [start] = model.tokenize("<|im_start|>", true);
  assert.deepEqual(allowedBy(chain), [start]);
  chain.accept(start);
  assert.deepEqual(
    [500, 501, 502].map((id) => allowedBy(chain).includes(id)),
    [true, false, true],
  );
});

test("forty rules that each double, and groups nested 50,000 deep, are followed", () => {
  const nested = `root ::= ${"(".repeat(50_000)}"a"${")".repeat(50_000)}`;
  for (const text of [doubling((rule) => `${rule} ${rule}`), doubling((rule) => `${rule} | ${rule}`), nested]) {
    const texts = allowedBy(new SamplerChain().addGrammar(model, text)).map((id) => model.detokenize([id]));
    assert.ok(texts.includes("a") && texts.every((each) => /^a+$/.test(each)));
  }
});

test("a trigger that a backtracking search would not finish fires after a long text", () => {
  for (const [pattern, filler] of [
    ["[\\s\\S]*?(<tool)", "hello world, this is text. "],
    ["(?:a+)+b|(<tool)", "aaaaaaaaaaaaaaaaaaaaaaaaaaa"],
  ]) {
    const chain = new SamplerChain().addLazyGrammar(model, 'root ::= "<tool" "z"', "root", [pattern]);
    for (const token of model.tokenize(`${filler.repeat(3000)}<tool`)) chain.accept(token);
    assert.equal(model.detokenize(allowedBy(chain)), "z");
  }
});

test("more sequence breakers than the limit are refused", () => {
  const breakers = Array.from({length: 200}, (_, at) => `b${at}`);
  assert.throws(() => new SamplerChain().addDry(model, breakers), {code: "ERR_INVALID_ARGUMENT", message: /16/});
  assert.throws(() => new SamplerChain().addDry(model, ["e".repeat(129)]), {
    code: "ERR_INVALID_ARGUMENT",
    message: /128/,
  });
});
