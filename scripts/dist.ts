// Builds `dist/` from `lib/`. The code is bundled, because Node.js imports that in a third of the time.

import {rmSync} from "node:fs";
import {join} from "node:path";
import {buildSync} from "esbuild";
import {root} from "./places.js";
import {run} from "./run.js";

const PROGRAMS = [
  "index",
  "cli/main",
  "draft/trial-child",
  "head/trial-child",
  "host/proof/child",
  "host/proof/rollback-child",
  "host/proof/grammar-child",
  "register/index",
  "register/hooks",
];
const IMPORTED_BY_TESTS = [
  "cache",
  "head/head",
  "host/new-sequences",
  "host/version",
  "host/kernels",
  "host/door",
  "host/grammar",
  "host/internals/door",
  "host/proof/known",
  "host/proof/race",
  "bench/prompts",
  "bench/summary",
  "cli/advice",
  "cli/messages",
];

const outdir = join(root, "dist");
rmSync(outdir, {recursive: true, force: true});
run("npx", ["tsc", "-p", "tsconfig.build.json"]);
buildSync({
  entryPoints: [...PROGRAMS, ...IMPORTED_BY_TESTS].map((name) => join(root, "lib", `${name}.ts`)),
  outdir,
  bundle: true,
  splitting: true,
  keepNames: true,
  format: "esm",
  platform: "node",
  target: "es2022",
  packages: "external",
  external: [join(root, "index.js")],
});
