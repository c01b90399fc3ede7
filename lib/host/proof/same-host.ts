// For a child process: loads the very build of node-llama-cpp that its parent has.

import type {Llama} from "node-llama-cpp";
import {hostFileOf} from "../internals/natives.js";

export interface HostBuild extends Pick<Llama, "gpu" | "buildType" | "cmakeOptions"> {
  /** The URL of its index, and the path of its addon. */
  index: string;
  file: string;
}

/** Under `foretoken/register`, this can be another copy than a child would find by itself. */
export function hostIndex(): string {
  return import.meta.resolve("node-llama-cpp");
}

export function importHost(index: string): Promise<typeof import("node-llama-cpp")> {
  return import(index);
}

export function buildOf({gpu, buildType, cmakeOptions}: Llama, file: string): HostBuild {
  return {gpu, buildType, cmakeOptions, index: hostIndex(), file};
}

export async function sameHost({gpu, cmakeOptions, buildType, index, file}: HostBuild): Promise<Llama> {
  const {getLlama} = await importHost(index);
  const loaders: (() => Promise<Llama>)[] = [
    () => getLlama({gpu, cmakeOptions, build: "never", usePrebuiltBinaries: buildType === "prebuilt", maxThreads: 2}),
    ...(buildType === "prebuilt" ? [] : [() => getLlama("lastBuild", {usePrebuiltBinaries: false, maxThreads: 2})]),
  ];
  for (const load of loaders) {
    const llama = await load().catch(() => undefined);
    if (llama && hostFileOf(llama) === file) return llama;
  }
  throw new Error("it could not load the same build of node-llama-cpp");
}
