import assert from "node:assert/strict";
import {once} from "node:events";
import {readFileSync} from "node:fs";
import {createServer} from "node:http";
import {relative} from "node:path";
import {test} from "node:test";
import {
  AdaptiveTokenPredictor,
  createTokenPredictor,
  DraftSequenceTokenPredictor,
  NgramTokenPredictor,
} from "foretoken";
import {scratchFolder, tiny} from "./support/models.js";
import {runNode} from "./support/process.js";

test("camelCase and snake_case, numbers and strings all mean the same", async () => {
  for (const spec of [
    {speculativeTokenCount: 5, ngramSpeculation: {ngramSize: 2}},
    {speculative_token_count: "5", ngram_speculation: {ngram_size: "2"}, draftModelSpeculation: null},
  ]) {
    const predictor = await createTokenPredictor(spec);
    assert.ok(predictor instanceof NgramTokenPredictor);
    assert.deepEqual([predictor.maxTokens, predictor.ngramSize], [5, 2]);
  }
});

test("0 and null mean unset", async () => {
  const predictor = await createTokenPredictor({speculativeTokenCount: null, ngramSpeculation: {ngramSize: "0"}});
  assert.deepEqual([predictor.maxTokens, predictor.ngramSize], [16, 3]);
  assert.ok((await createTokenPredictor({speculativeTokenCount: 0})) instanceof AdaptiveTokenPredictor);
});

test("a draft model is loaded from a relative path, and disposed with its predictor", async () => {
  const predictor = await createTokenPredictor({
    speculativeTokenCount: 4,
    draft_model_speculation: {draft_model: relative(".", tiny("llama"))},
  });
  assert.ok(predictor instanceof DraftSequenceTokenPredictor);
  assert.deepEqual([predictor.maxTokens, predictor.draftSequence.modelPath], [4, tiny("llama")]);
  predictor.dispose();
  assert.ok(predictor.draftSequence.disposed);
});

test("a model URI is downloaded by the host, silently", async (t) => {
  const file = readFileSync(tiny("llama"));
  const server = createServer((_, response) => response.setHeader("content-length", file.length).end(file)).listen(
    0,
    "127.0.0.1",
  );
  t.after(() => server.close());
  await once(server, "listening");
  const draftModel = `http://127.0.0.1:${server.address().port}/served.gguf`;
  const program = `const {createTokenPredictor} = await import("foretoken");
    console.log((await createTokenPredictor(${JSON.stringify({draftModelSpeculation: {draftModel}})})).draftSequence.modelPath);`;
  const home = scratchFolder(t);
  const {stdout, stderr} = await runNode(["--input-type=module", "-e", program], {
    env: {HOME: home, USERPROFILE: home},
  });
  assert.ok(stdout.startsWith(home) && stdout.endsWith("served.gguf\n"), stdout + stderr);
});

test("a wrong spec is a coded error that names the field", async () => {
  for (const [spec, message] of [
    [
      {ngramSpeculation: {}, draft_model_speculation: {draftModel: "a"}},
      /draft_model_speculation and spec.ngramSpeculation/,
    ],
    [{ngramSpeculation: {ngram_size: -1}}, /spec.ngramSpeculation.ngram_size/],
    [{speculativeTokenCount: "-2"}, /speculativeTokenCount/],
    [{speculativeTokenCount: 1.5}, /speculativeTokenCount/],
    [{speculativeTokenCount: ""}, /speculativeTokenCount/],
    [{speculativeTokenCount: 1025}, /speculativeTokenCount.+1024/],
    [{speculativeTokenCount: 1, speculative_token_count: 1}, /same field/],
    [{ngramSpeculation: {size: 3}}, /no field "size"/],
    [{draftModelSpeculation: {}}, /draftModel must be/],
    [{ngramSpeculation: true}, /ngramSpeculation must be an object/],
    [null, /spec must be an object/],
  ])
    await assert.rejects(createTokenPredictor(spec), {code: "ERR_INVALID_SPEC", message});
});
