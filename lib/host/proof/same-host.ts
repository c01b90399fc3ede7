// For a child process: loads the very build of node-llama-cpp that its parent has.

import {getLlama, type Llama} from "node-llama-cpp";
import {hostFileOf} from "../internals/natives.js";

export interface HostBuild extends Pick<Llama, "gpu" | "buildType" | "cmakeOptions"> {
  /** The path of its addon. */
  file: string;
}

export function buildOf({gpu, buildType, cmakeOptions}: Llama, file: string): HostBuild {
  return {gpu, buildType, cmakeOptions, file};
}

export async function sameHost({gpu, cmakeOptions, buildType, file}: HostBuild): Promise<Llama> {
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
