import {getModuleVersion} from "node-llama-cpp";

let version: Promise<string> | undefined;

/** Whether the host is a 3.20 or a 3.21. docs/host-internals.md lists what those lack. */
export async function isOldHost(): Promise<boolean> {
  return /^3\.2[01]\./.test(await (version ??= getModuleVersion()));
}
