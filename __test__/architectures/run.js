// `node __test__/architectures/run.js FOLDER [WORD...]` runs each model that llama.cpp's test-llama-archs has written
// to the folder, or those with one of the words in their name: as a target and as a draft, with one chat and with
// three. It fails if foretoken claims exactness that is not there, or if a draft ends the process.
// docs/architecture.md says how to make the models.

import {readdirSync} from "node:fs";
import {join} from "node:path";
import {inCheckout, runNode} from "../support/process.js";

const [folder, ...words] = process.argv.slice(2);
const files = readdirSync(folder).filter((name) => words.length === 0 || words.some((word) => name.includes(word)));
const roles = process.env.ROLES?.split(",") ?? ["target", "draft", "draftOfThree"];

for (const file of files) {
  const found = {};
  for (const role of roles) {
    const parameters = [role, join(folder, file), join(folder, "llama-dense.gguf")];
    const env = {GGML_NO_BACKTRACE: "1"};
    const {code, stdout, stderr} = await runNode([inCheckout("__test__/architectures/one.js"), ...parameters], {env});
    Object.assign(found, ...(stdout.match(/^\{.+/gm) ?? []).map((line) => JSON.parse(line)));
    if (code !== 0)
      found[role] = `ended with ${code}: ${/^.*(Error|ASSERT|\.cpp:\d).*$/m.exec(stderr)?.[0].slice(-160)}`;
  }
  const isClaimFalse = (found.claimed || found.claimedFirst) && (found.one === false || found.three === false);
  const hasFailed = isClaimFalse || [found.draft, found.draftOfThree].some((it) => it?.startsWith("ended"));
  if (hasFailed) process.exitCode = 1;
  console.log(hasFailed ? "FAIL" : "ok  ", file, JSON.stringify(found));
}
