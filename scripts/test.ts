// `npm test`: sets everything up, then runs the linters and all tests.

import {readdirSync, readFileSync} from "node:fs";
import {join} from "node:path";
import {compile} from "./compile.js";
import {makeTestModels} from "./models.js";
import {root} from "./places.js";
import {fail, run, succeeds} from "./run.js";
import {BUILD_TOOLS, installTools, PYTHON, QEMU, type Tool} from "./tools.js";

const LINUX_TEST_TOOLS: Tool[] = [
  QEMU,
  {name: "binutils", isPresent: () => succeeds("nm", "--version"), debian: "binutils"},
];
installTools([...BUILD_TOOLS, PYTHON, ...(process.platform === "linux" ? LINUX_TEST_TOOLS : [])]);

run("cargo", ["fmt", "--all", "--check"]);
run("npx", ["oxfmt", "--check"]);
run("npx", ["oxlint", "--deny-warnings"]);

const generated = () => ["index.js", "index.d.ts"].map((name) => readFileSync(join(root, name), "utf8")).join();
const before = generated();
compile();
if (generated() !== before) fail("index.js or index.d.ts was out of date. The build has rewritten it: commit that.");

run("npx", ["tsc"]);
run("cargo", ["clippy", "--workspace", "--all-targets", "--release", "--locked", "--", "--deny", "warnings"]);
run("cargo", ["test", "--workspace", "--release", "--locked"]);

makeTestModels();
const tests = readdirSync(join(root, "__test__")).filter((name) => name.endsWith(".test.js"));
// One at a time: llama.cpp's threads spin, so two models on the same cores crawl.
run(process.execPath, [
  "--test",
  "--test-concurrency=1",
  "--test-reporter=spec",
  ...tests.map((name) => join("__test__", name)),
]);
run("npx", ["tsx", "scripts/check-package.ts"]);
