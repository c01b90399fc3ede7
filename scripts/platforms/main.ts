// `npm run platforms [-- NAME...]`, on Linux x64: builds the addon for other platforms, and runs tests there under
// emulation. macOS cannot be emulated, so its code is only checked. A GPU is emulated too.

import {copyFileSync, cpSync, mkdirSync, readFileSync, rmSync, writeFileSync} from "node:fs";
import {join} from "node:path";
import {compile, useBuildCache} from "../compile.js";
import {makeTestModels} from "../models.js";
import {cache, root} from "../places.js";
import {fail, run, succeeds} from "../run.js";
import {BUILD_TOOLS, installTools, PYTHON} from "../tools.js";
import {linuxArm64} from "./linux-arm64.js";
import type {Platform} from "./platform.js";
import {windowsX64} from "./windows-x64.js";

const NODE_VERSION = "20.20.2";

function build(platform: Platform, folder: string): void {
  const {rustTarget, library, binary, linkArguments} = platform;
  run("rustup", ["target", "add", rustTarget]);
  const env = {...process.env, ...platform.prepareBuild(folder)};
  const [options, built] = [
    ["--release", "--locked", "--target", rustTarget],
    join(process.env.CARGO_TARGET_DIR ?? "", rustTarget, "release"),
  ];
  if (platform.testsKernels) run("cargo", ["test", "--package=foretoken-kernels", "--tests", ...options], {env});
  run("cargo", ["build", "--package=foretoken-llama", ...options], {env});
  const linking = linkArguments?.(join(built, "build")).map((argument) => `-Clink-arg=${argument}`) ?? [];
  run("cargo", ["rustc", "--lib", ...options, "--", ...linking], {env});
  copyFileSync(join(built, library), join(folder, binary));
}

/** Makes the folder a copy of the checkout with that platform's dependencies. */
function install({os, cpu, nodePackage}: Platform, folder: string): void {
  run("npx", ["tsx", "scripts/dist.ts"]);
  for (const name of ["dist", "index.js", "__test__"]) {
    rmSync(join(folder, name), {recursive: true, force: true});
    cpSync(join(root, name), join(folder, name), {recursive: true});
  }
  const manifest = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));
  const forTests = ["node-llama-cpp", "fast-check"].map((name) => [name, manifest.devDependencies[name]]);
  const devDependencies = {...Object.fromEntries(forTests), [nodePackage]: NODE_VERSION};
  writeFileSync(join(folder, "package.json"), JSON.stringify({...manifest, devDependencies, overrides: undefined}));
  // Without --force, npm refuses a Node.js for another platform.
  const options = ["--os", os, "--cpu", cpu, "--force", "--ignore-scripts", "--no-audit", "--loglevel=error"];
  run("npm", ["install", ...options], {cwd: folder});
}

function emulate(platform: Platform): void {
  const folder = join(cache, "platforms", `${platform.os}-${platform.cpu}`);
  mkdirSync(folder, {recursive: true});
  installTools([...BUILD_TOOLS, PYTHON, ...platform.tools]);
  build(platform, folder);
  install(platform, folder);
  makeTestModels();
  const {command, env} = platform.prepareNode(folder);
  for (const {tests, names = ".", env: own} of platform.runs) {
    const files = tests.map((name) => `__test__/${name}.test.js`);
    run(command, ["--test", "--test-concurrency=1", "--test-reporter=spec", `--test-name-pattern=${names}`, ...files], {
      cwd: folder,
      env: {...process.env, ...env, ...own},
    });
  }
}

/** These crates have all the Rust that differs by platform and needs no C compiler for it. */
function checkTypes(...rustTargets: string[]): void {
  run("rustup", ["target", "add", ...rustTargets]);
  const crates = ["hook", "kernels", "core"].map((name) => `--package=foretoken-${name}`);
  const targets = rustTargets.map((target) => `--target=${target}`);
  run("cargo", ["clippy", "--release", "--locked", ...crates, ...targets, "--", "--deny", "warnings"]);
}

/** Mesa's software driver stands in for a GPU. It compiles shaders for about seven minutes at first. */
function runOnVulkan(): void {
  const isPresent = () => succeeds("sh", "-c", "ls /usr/share/vulkan/icd.d/lvp_icd*");
  installTools([...BUILD_TOOLS, PYTHON, {name: "Mesa's Vulkan drivers", isPresent, debian: "mesa-vulkan-drivers"}]);
  compile();
  makeTestModels();
  run(process.execPath, ["--test-reporter=spec", "__test__/vulkan.js"]);
}

const STEPS: Record<string, () => void> = {
  vulkan: runOnVulkan,
  macos: () => checkTypes("aarch64-apple-darwin", "x86_64-apple-darwin"),
  "linux-arm64": () => emulate(linuxArm64),
  windows: () => (checkTypes("x86_64-pc-windows-msvc"), emulate(windowsX64)),
};

if (process.platform !== "linux" || process.arch !== "x64") fail("This runs on Linux x64. Elsewhere, run npm test.");
useBuildCache();
const names = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(STEPS);
const steps = names.map(
  (name) => STEPS[name] ?? fail(`Name some of ${Object.keys(STEPS).join(", ")}, or none for all.`),
);
for (const step of steps) step();
