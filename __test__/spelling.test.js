// Answers that copy a text in another spelling.

import assert from "node:assert/strict";
import {readFileSync} from "node:fs";
import {test} from "node:test";
import {AdaptiveTokenPredictor} from "foretoken";
import {GPT2, sequenceOf, tiny} from "./support/models.js";
import {passesFor} from "./support/passes.js";
import {inCheckout} from "./support/process.js";

const start = (path) => readFileSync(inCheckout(path), "utf8").replaceAll("\r", "").slice(0, 2400);
const FILES = {
  Python: start("scripts/models/smollm.py"),
  Rust: start("crates/kernels/src/team.rs"),
  JSON: start("package.json"),
};

const inString = (text) => JSON.stringify(text).slice(1, -1);
const crlf = (text) => text.replaceAll("\n", "\r\n");
const tabs = (text) => text.replace(/^ +/gm, (indent) => "\t".repeat(indent.length / (text.startsWith("{") ? 2 : 4)));
const indented = (text) => text.replace(/^(?=.)/gm, "    ");
const SPELLINGS = {
  CRLF: crlf,
  tabs,
  "one more level": indented,
  "a JSON string": inString,
  "indented in a JSON string": (text) => inString(indented(text)),
};

for (const [name, respell] of Object.entries(SPELLINGS)) {
  test(`${name}, in the source or in the answer, takes at most 1.5 times the passes of an exact copy`, async (t) => {
    for (const target of [await sequenceOf(t, tiny("llama")), await sequenceOf(t, GPT2)]) {
      const tokenize = (text) => target.model.tokenize(text);
      const passes = (source, answer, isPredicted) => {
        const predictor = new AdaptiveTokenPredictor();
        if (isPredicted) predictor.setPredictedOutput(source);
        return passesFor(
          predictor,
          target,
          tokenize(`${isPredicted ? "" : source}\nRewrite the file.\n`),
          tokenize(answer),
        );
      };
      for (const [file, text] of Object.entries(FILES))
        for (const [source, answer] of [
          [text, respell(text)],
          [respell(text), text],
        ])
          for (const isPredicted of [true, false]) {
            const [exact, respelled] = [
              await passes(answer, answer, isPredicted),
              await passes(source, answer, isPredicted),
            ];
            const where = `${file}, ${source === text ? "answer" : "source"}, ${isPredicted ? "predicted" : "prompt"}`;
            assert.ok(respelled <= 1.5 * exact, `${where}: ${respelled} passes against ${exact}`);
          }
    }
  });
}
