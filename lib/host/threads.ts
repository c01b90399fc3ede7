import type {Llama, LlamaContext} from "node-llama-cpp";
import {native} from "../native.js";

/** The most threads that may compute at once. For the host, a limit of 0 is none. */
export function threadLimit({maxThreads}: Llama): number {
  return Math.min(maxThreads || Infinity, native.cores());
}

/** The same, counting only the cores that the host finds worth computing on. */
export function usefulThreads(llama: Llama): number {
  return Math.min(threadLimit(llama), llama.cpuMathCores || Infinity);
}

/** The threads that a context can put to use. The host's default can exceed the cores, and its 0 means all. */
export function threadsOf({idealThreads, model}: LlamaContext): number {
  return Math.min(idealThreads || Infinity, usefulThreads(model.llama));
}
