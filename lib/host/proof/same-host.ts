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

/** Returns what `open` gives for the first build that has the parent's file. */
export async function onSameHost<T extends {file: string}>(
  {gpu, cmakeOptions, buildType, file}: HostBuild,
  open: (llama: Llama) => Promise<T>,
): Promise<T> {
  const loaders: (() => Promise<Llama>)[] = [
    () => getLlama({gpu, cmakeOptions, build: "never", usePrebuiltBinaries: buildType === "prebuilt", maxThreads: 2}),
    ...(buildType === "prebuilt" ? [] : [() => getLlama("lastBuild", {usePrebuiltBinaries: false, maxThreads: 2})]),
  ];
  for (const load of loaders) {
    const llama = await load().catch(() => undefined);
    const opened = llama && (await open(llama));
    if (opened?.file === file) return opened;
  }
  throw new Error("it could not load the same build of node-llama-cpp");
}

export async function sameHost(build: HostBuild): Promise<Llama> {
  return (await onSameHost(build, async (llama) => ({llama, file: hostFileOf(llama)}))).llama;
}
