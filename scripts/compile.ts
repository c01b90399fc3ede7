import {join} from "node:path";
import {cache, root} from "./places.js";
import {fail, output, run} from "./run.js";

/** What llama.cpp must say that it was compiled with. Without these it runs several times slower, and says nothing. */
const SIMD: Record<string, string[]> = {
  x64: ["AVX", "AVX2", "BMI2", "F16C", "FMA"],
  arm64: ["NEON", "ARM_FMA", "DOTPROD"],
};

/** Points every later cargo command at one build folder. napi names a target, and without one cargo would build llama.cpp again. */
export function useBuildCache(): void {
  process.env.CARGO_TARGET_DIR ??= join(cache, "target");
  process.env.CARGO_BUILD_TARGET ??= /^host: (.+)$/m.exec(output("rustc", ["-vV"]))?.[1];
}

/** Builds the binding and `dist/`. */
export function compile(): void {
  useBuildCache();
  // CMake turns Metal on for every Mac. A second Metal backend beside the host's is likely to abort at exit.
  if (process.platform === "darwin") process.env.GGML_METAL = "OFF";
  if (process.platform === "linux" && process.arch === "arm64")
    process.env.CMAKE_PROJECT_INCLUDE = join(root, "scripts", "arm64.cmake");
  run("npx", ["napi", "build", "--esm", "--platform", "--release"]);

  const features = output(process.execPath, [
    "--input-type=module",
    "-e",
    'console.log((await import("./index.js")).buildInfo().systemInfo)',
  ]);
  const missing = SIMD[process.arch]?.filter((name) => !features.includes(` ${name} = 1`)) ?? [];
  if (missing.length > 0)
    fail(`llama.cpp was built without ${missing.join(", ")}. Check the GGML_* variables against .cargo/config.toml.`);

  run("npx", ["tsx", "scripts/dist.ts"]);
}
