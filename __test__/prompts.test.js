// The files that `foretoken bench --prompts` takes.

import assert from "node:assert/strict";
import {writeFileSync} from "node:fs";
import {join} from "node:path";
import {test} from "node:test";
import {readPrompts} from "../dist/bench/prompts.js";
import {scratchFolder} from "./support/models.js";

function read(t, content, name = "prompts") {
  const path = join(scratchFolder(t), name);
  writeFileSync(path, content);
  return readPrompts(path);
}

const TEXTS = ["[INST] Où est la gare ?", "{name} is a template"];
const lines = (make) => TEXTS.map((text) => JSON.stringify(make(text))).join("\n");

for (const [name, content] of Object.entries({
  "lines of text": TEXTS.join("\n\n"),
  "an array of texts": JSON.stringify(TEXTS),
  "an indented array of objects": JSON.stringify(
    TEXTS.map((prompt) => ({prompt})),
    undefined,
    2,
  ),
  "lines with prompt": lines((prompt) => ({prompt})),
  "lines with turns": lines((text) => ({turns: [text, "unused"]})),
  "lines with messages": lines((text) => ({messages: [{role: "user", content: [{type: "text", text}]}]})),
})) {
  test(`${name} are read, also with a BOM and CRLF`, async (t) => {
    for (const saved of [content, `\uFEFF${content.replaceAll("\n", "\r\n")}\r\n`])
      assert.deepEqual(
        (await read(t, saved)).map(({text}) => text),
        TEXTS,
      );
  });
}

test("messages before the user's last are its history, and those after it are left out", async (t) => {
  const messages = ["system", "user", "assistant", "user", "assistant"].map((role, at) => ({role, content: `${at}`}));
  const [{text, history}] = await read(t, JSON.stringify({messages}, undefined, 2));
  assert.deepEqual(
    [text, history],
    [
      "3",
      [
        {type: "system", text: "0"},
        {type: "user", text: "1"},
        {type: "model", response: ["2"]},
      ],
    ],
  );
});

test("anything else gets a message that names the cause", async (t) => {
  for (const [content, message, name] of [
    ["", /has no prompts/],
    ["[]", /has no prompts/],
    ['["a", "b"', /not valid JSON/],
    ['["a", 3]', /Item 2 of .+ needs a text/],
    ['{"question": "a"}', /Line 1 of .+ needs a text in "prompt"/],
    ['{"prompt": "a"}\nb', /Line 2 of .+JSON/],
    ['{"messages": [{"role": "tool", "content": "a"}]}', /the role "tool"/],
    ['{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', /not text/],
    ["id,prompt\n1,a", /from a \.csv file/, "prompts.csv"],
    [Buffer.from("Hi", "utf16le"), /not UTF-8/],
  ])
    await assert.rejects(read(t, content, name), message);
});
