// The command line on a stand-in for Apple silicon. It prints what the host is asked for, and ends.

import {standIn} from "./stand-in.js";

const host = import.meta.resolve("node-llama-cpp");
await import(host);
await import("../../index.js");
const loadModel = "async ({gpuLayers}) => (console.log(JSON.stringify({gpu, gpuLayers})), process.exit())";
standIn(
  "node-llama-cpp",
  `export * from "${host}"; export const getLlama = async ({gpu}) => ({loadModel: ${loadModel}});`,
);
Object.defineProperties(process, {platform: {value: "darwin"}, arch: {value: "arm64"}});
await import("../../dist/cli/main.js");
