import assert from "node:assert/strict";
import {readdirSync} from "node:fs";
import {test} from "node:test";
import {DRAFT, MEDIUM, SMALL} from "./support/models.js";
import {inCheckout, runNode} from "./support/process.js";

const EXAMPLES = {
  "chat.ts": [MEDIUM, /Paris.*Rome.*\d+ of \d+ drafted/s],
  "drop-in.ts": [SMALL, /Paris.*2048 tokens/s],
  "edit-file.ts": [MEDIUM, /def add_up\(prices\).*\n[1-9]\d* tokens came from/s],
  "http-server.ts": [SMALL, /Paris.*Rome|Rome.*Paris/s],
  "langchain.ts": [SMALL, /Paris.*\d+ tokens in \d+ passes/s],
  "memory.ts": [SMALL, /30 tokens in \d\d passes.*30 tokens in 1?\d passes/s],
  "json-output.ts": [MEDIUM, /^\{"city":"Lisbon","country":"Portugal","isCapital":true\}/],
  "mirostat.ts": [SMALL, /^Once upon a time\W+\w+ \w+ \w+/],
  "vertex-spec.ts": [SMALL, /Thursday, Friday/],
};

for (const name of readdirSync(inCheckout("examples"))) {
  test(`examples/${name} runs`, async () => {
    const [target, expected] = EXAMPLES[name];
    const {code, stdout, stderr} = await runNode(["--import", "tsx", `examples/${name}`, target, DRAFT]);
    assert.equal(code, 0, stderr);
    assert.match(stdout, expected);
  });
}
