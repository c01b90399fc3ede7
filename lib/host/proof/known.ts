import {readFileSync} from "node:fs";
import {join} from "node:path";
import type {Llama} from "node-llama-cpp";

/**
 * The host's binary packages that `npm test` runs the door and the kernels on, each with its llama.cpp. These need no
 * proof. Any other works too, after a child process has tried it once.
 */
export const KNOWN_HOSTS = new Set([
  "@node-llama-cpp/linux-x64 3.20.0 b10361",
  "@node-llama-cpp/linux-x64 3.22.3 v0.9.0",
  "@node-llama-cpp/linux-x64-vulkan 3.22.3 v0.9.0",
]);

/** @param file The host's addon. A prebuilt one is in `bins/NAME` of its package. */
export function isKnownHost(llama: Llama, file: string): boolean {
  try {
    const {name, version} = JSON.parse(readFileSync(join(file, "../../../package.json"), "utf8"));
    return KNOWN_HOSTS.has(`${name} ${version} ${llama.llamaCppRelease.release}`);
  } catch {
    return false;
  }
}
