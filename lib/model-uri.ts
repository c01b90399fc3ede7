import {resolve} from "node:path";
import {fileURLToPath} from "node:url";
import {resolveModelFile} from "node-llama-cpp";
import {invalid} from "./checks.js";
import {codedError, messageOf} from "./errors.js";

/**
 * Whether node-llama-cpp would download this. Anything else is a path, and is kept from its `resolveModelFile`,
 * which would look for a relative one in its own models folder.
 */
export function isModelUri(text: unknown): text is string {
  return typeof text === "string" && /^(hf:|huggingface:|hf\.co\/|huggingface\.co\/|https?:\/\/)/.test(text);
}

/** The absolute path for a path or a file URL. */
export function absolutePath(name: string, location: unknown): string {
  if (!(location instanceof URL) && (typeof location !== "string" || location === "" || location.includes("\0")))
    throw invalid(name, "a path or a file URL", location);
  try {
    return location instanceof URL || location.startsWith("file:") ? fileURLToPath(location) : resolve(location);
  } catch {
    throw invalid(name, "a path or a file URL", String(location));
  }
}

/** The file for a URI, which is downloaded unless node-llama-cpp has it already. */
export function download(uri: string, signal?: AbortSignal, report?: (progress: number) => void): Promise<string> {
  const onProgress = (status: {downloadedSize: number; totalSize: number}) =>
    report?.(status.downloadedSize / status.totalSize || 0);
  return resolveModelFile(uri, {cli: false, signal, onProgress}).catch((cause: unknown) => {
    signal?.throwIfAborted();
    throw codedError("ERR_BAD_MODEL_FILE", `Cannot download ${JSON.stringify(uri)}: ${messageOf(cause)}`, {cause});
  });
}

/** The absolute path for the option `draftModelPath`. A URI is downloaded first, unless its file is there already. */
export async function locateDraft(location: unknown, signal: AbortSignal | undefined): Promise<string> {
  return isModelUri(location) ? download(location, signal) : absolutePath("draftModelPath", location);
}
