// Loads the binding, and ends its background work before this thread or the process goes.

import {codedError} from "./errors.js";

export const native = await import("../index.js").catch((cause: unknown) => {
  const message =
    `foretoken has no binary that loads on ${process.platform}-${process.arch}. ` +
    "If a bundler has built this program, keep foretoken out of the bundle: mark it as external, like node-llama-cpp. " +
    "There are binaries for Linux (glibc) x64 and arm64, macOS x64 and arm64, and Windows x64: on those, install " +
    "again without --omit=optional. Elsewhere, install foretoken from its git repository, which builds it with " +
    "Rust, CMake and libclang.";
  throw codedError("ERR_UNSUPPORTED_PLATFORM", message, {cause});
});

native.shutDownWithThread();
process.once("exit", () => native.shutDown());
