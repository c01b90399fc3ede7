// load-drafts.js in a stand-in for Electron's main process, with the runAsNode fuse off.

import childProcess from "node:child_process";
import {EventEmitter} from "node:events";
import {syncBuiltinESMExports} from "node:module";
import {constants} from "node:os";
import {asModule, standIn} from "./stand-in.js";

const {fork} = childProcess;
const PORT = `const [send, on] = [process.send.bind(process), process.on.bind(process)];
  delete process.send;
  process.parentPort = {postMessage: (it) => send(it), on: (name, hear) => on(name, (data) => hear({data}))};`;

/** A utility process has ports of its own, and tells of a signal only in its exit code. */
globalThis.utilityProcess = {
  fork(path, parameters, {env}) {
    const child = fork(path, parameters, {env, stdio: "ignore", execArgv: ["--import", asModule(PORT)]});
    const utility = Object.assign(new EventEmitter(), {pid: child.pid, postMessage: (it) => child.send(it)});
    child.on("message", (message) => utility.emit("message", message));
    child.on("exit", (code, signal) => utility.emit("exit", code ?? constants.signals[signal]));
    return utility;
  },
};
standIn("electron", "export const {utilityProcess} = globalThis;");
Object.defineProperty(process.versions, "electron", {value: "44.0.0"});
childProcess.fork = () => {
  throw new Error("The runAsNode fuse is off.");
};
syncBuiltinESMExports();
await import("./load-drafts.js");
