// Installs foretoken outside the checkout in each way that users can, and runs the README's example there. It also
// tests the tarball beside the oldest host.

import assert from "node:assert/strict";
import {
  copyFileSync,
  cpSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import {tmpdir} from "node:os";
import {join} from "node:path";
import {pathToFileURL} from "node:url";
import {useBuildCache} from "./compile.js";
import {smolLm} from "./models.js";
import {root} from "./places.js";
import {output, run} from "./run.js";

const scratch = mkdtempSync(join(tmpdir(), "foretoken-"));
process.once("exit", () => rmSync(scratch, {recursive: true, force: true}));
const manifest = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
const binary = readdirSync(root).find((name) => name.endsWith(".node")) ?? assert.fail("Run npm run build first.");
const platform = binary.split(".")[1] ?? "";

function pack(folder: string, name: string): string {
  const destination = join(scratch, name);
  mkdirSync(destination);
  run("npm", ["pack", "--silent", "--pack-destination", destination], {cwd: folder});
  return join(destination, readdirSync(destination)[0] ?? "");
}

/** A copy of the package's files. It has no `prepare`, which npm 10 runs when it packs even with scripts off. */
function staged(name: string, binaries: string[]): string {
  const folder = join(scratch, name);
  for (const file of manifest.files.flatMap((pattern: string) => (pattern === "*.node" ? binaries : pattern)))
    cpSync(join(root, file), join(folder, file), {recursive: true});
  writeFileSync(join(folder, "package.json"), JSON.stringify({...manifest, scripts: undefined}));
  return folder;
}

/** The two packages that a registry would serve: one without a binary, and one for this platform. */
function registryTarballs(): string[] {
  const folder = staged("release", []);
  run("npx", ["napi", "create-npm-dirs", "--cwd", folder]);
  copyFileSync(join(root, binary), join(folder, "npm", platform, binary));
  return [pack(folder, "main"), pack(join(folder, "npm", platform), "platform")];
}

const app = join(scratch, "app");
mkdirSync(app);
writeFileSync(join(app, "package.json"), '{"private": true, "type": "module"}');
const example = /```ts\n(.+?)```/s.exec(readFileSync(join(root, "README.md"), "utf8"))?.[1];
writeFileSync(join(app, "example.js"), example ?? assert.fail("The README has no example."));
const [target, draft] = smolLm("360M-Instruct-F16", "135M-Instruct-Q8_0");
symlinkSync(target, join(app, "model.gguf"));
symlinkSync(draft, join(app, "draft.gguf"));

// The examples must also compile against the declarations as they are shipped. LangChain is not installed there.
cpSync(join(root, "examples"), join(app, "examples"), {recursive: true});
const compilerOptions = {
  strict: true,
  noEmit: true,
  skipLibCheck: true,
  module: "nodenext",
  types: ["node"],
  typeRoots: [join(root, "node_modules", "@types")],
};
writeFileSync(
  join(app, "tsconfig.json"),
  JSON.stringify({compilerOptions, include: ["examples"], exclude: ["examples/langchain.ts"]}),
);

const npm = (...parameters: string[]) =>
  run("npm", [...parameters, "--no-audit", "--no-fund", "--prefer-offline", "--loglevel=error"], {cwd: app});

function tryInstall(sources: string[], ...options: string[]): void {
  npm("install", ...options, ...sources);
  assert.match(output(process.execPath, ["example.js"], {cwd: app}), /Paris/);
  assert.equal(output("npx", ["--no", "--", "foretoken", "--version"], {cwd: app}).trim(), manifest.version);
  run("npx", ["tsc", "-p", app]);
  npm("uninstall", "--ignore-scripts", "foretoken", `${manifest.napi.packageName}-${platform}`);
}

/** Runs these test files on the installed tarball, beside this version of the host. */
function tryHost(version: string, tarball: string, tests: string[]): void {
  npm(
    "install",
    "--ignore-scripts",
    `node-llama-cpp@${version}`,
    tarball,
    `fast-check@${manifest.devDependencies["fast-check"]}`,
  );
  const installed = join(app, "node_modules", "foretoken");
  cpSync(join(root, "__test__"), join(installed, "__test__"), {recursive: true});
  for (const name of tests)
    run(process.execPath, ["--test-reporter=spec", `__test__/${name}.test.js`], {cwd: installed});
  npm("uninstall", "--ignore-scripts", "foretoken");
}

const whole = pack(staged("with-binary", [binary]), "whole");
run("npx", ["publint", "--strict", whole]);
run("npx", ["attw", "--profile", "esm-only", "--format", "ascii", whole]);

useBuildCache();
// The newest host has had all tests in the checkout.
const oldest = manifest.peerDependencies["node-llama-cpp"].replace("^", "");
tryHost(oldest, whole, ["platform", "erasing", "adoption", "same-output", "greedy"]);
npm("install", "--ignore-scripts", `node-llama-cpp@${manifest.devDependencies["node-llama-cpp"]}`);
tryInstall(registryTarballs(), "--ignore-scripts");
tryInstall([whole], "--ignore-scripts");
// This builds the last commit, not the working tree. If the two are the same, the clone's files are dated back, so that cargo
// does not compile the same crates again for minutes.
if (output("git", ["status", "--porcelain"]) === "") {
  const hook = "#!/bin/sh\ngit ls-files -z | xargs -0 touch -t 200001010000\n";
  writeFileSync(join(scratch, "post-checkout"), hook, {mode: 0o755});
  Object.assign(process.env, {GIT_CONFIG_COUNT: "1", GIT_CONFIG_KEY_0: "core.hooksPath", GIT_CONFIG_VALUE_0: scratch});
}
tryInstall([`git+${pathToFileURL(root)}`]);
