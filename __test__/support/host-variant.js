// Has the host compute with the build of its CPU backend that HOST_VARIANT names, such as haswell for AVX2 alone.
// Import it before getLlama. On a CPU with AMX, where the host keeps the weights to itself, the default is icelake.

import {mkdtempSync, readFileSync, rmSync, symlinkSync} from "node:fs";
import {createRequire} from "node:module";
import {tmpdir} from "node:os";
import {join} from "node:path";
import {fileURLToPath} from "node:url";

const hasAmx =
  process.platform === "linux" && process.arch === "x64" && readFileSync("/proc/cpuinfo", "utf8").includes("amx_int8");
const variant = process.env.HOST_VARIANT ?? (hasAmx ? "icelake" : "");

if (variant !== "") {
  const binaries = fileURLToPath(new URL("../bins/linux-x64", import.meta.resolve("@node-llama-cpp/linux-x64")));
  const [folder, file] = [mkdtempSync(join(tmpdir(), "foretoken-")), `libggml-cpu-${variant}.so`];
  symlinkSync(join(binaries, file), join(folder, file));
  // The host loads the best of its own folder only if it finds no CPU backend there already.
  createRequire(import.meta.url)(join(binaries, "llama-addon.node")).loadBackends(folder);
  rmSync(folder, {recursive: true});
}
