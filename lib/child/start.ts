// Runs one of this package's programs in a child process, from whatever kind of executable this process has.

import {fork} from "node:child_process";
import type {EventEmitter} from "node:events";
import {createRequire} from "node:module";
import {constants} from "node:os";
import {inPackage} from "../package.js";
import type {Report} from "./report.js";

/** Set in the child. If that turns out to be the app again, it starts no child of its own. */
const MARK = "FORETOKEN_CHILD";
/** The signals that a process gets for its own faults. All others come from outside. */
const CRASHES = new Set(["SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGSYS", "SIGTRAP"]);
/** The exit code of a process on Windows after Ctrl-C. */
const CONTROL_C_EXIT = 0xc0_00_01_3a;

const TICK_MS = 1000;

/** How a child ended: by itself or a crash, at its time limit, or by a signal such as Ctrl-C or the OOM killer's. */
export type Ending = "ended" | "hung" | "interrupted";

interface Child {
  process: EventEmitter & {pid?: number | undefined};
  send(message: string): void;
}

/** What a child has come to. */
export interface Result {
  ending: Ending;
  /** The last thing that it has reported, if any. */
  message?: string | undefined;
}

/** The time for a child that reads so many bytes: half a minute, and more for a disk that reads 10 MB a second. */
export function patienceFor(bytes: number): number {
  return 30_000 + Math.ceil(bytes / 10_000);
}

/** Rejects if no child can be started. A run that a signal from outside has ended says nothing, so it is repeated once. */
export async function runChild(program: string, parameters: string[], timeoutMs: number): Promise<Result> {
  const first = await runOnce(program, parameters, timeoutMs);
  return first.ending === "interrupted" ? runOnce(program, parameters, timeoutMs) : first;
}

async function runOnce(program: string, parameters: string[], timeoutMs: number): Promise<Result> {
  if (process.env[MARK]) throw new Error("this process is such a child itself");
  const env = {...process.env, [MARK]: "1", GGML_NO_BACKTRACE: "1"};
  const path = inPackage(program);
  const child = await startInElectron(path, parameters, env).catch(() => startAsNode(path, parameters, env));
  let ending: Ending | undefined;
  let message: string | undefined;
  const kill = (reason: Ending) => {
    ending ??= reason;
    try {
      if (child.process.pid !== undefined) process.kill(child.process.pid, "SIGKILL");
    } catch {
      // It has just ended by itself.
    }
  };
  // Time is counted in ticks, so that a pause of both processes, as by Ctrl-Z, costs only one.
  let ticksLeft = timeoutMs / TICK_MS;
  const timer = setInterval(() => --ticksLeft <= 0 && kill("hung"), TICK_MS);
  return new Promise<Result>((resolve, reject) => {
    child.process.on("message", (report: Report) => {
      message = report.message;
      if (report.isLast) kill("ended");
      else child.send("heard");
    });
    child.process.on("error", (error) => child.process.pid === undefined && reject(error));
    child.process.on("exit", (code, signal) => resolve({ending: ending ?? endingOf(code, signal), message}));
  }).finally(() => clearInterval(timer));
}

/** Electron's own way needs no `runAsNode` fuse. It is there in the main process, once the app is ready. */
async function startInElectron(path: string, parameters: string[], env: NodeJS.ProcessEnv): Promise<Child> {
  if (!process.versions.electron) throw new Error("This is not Electron.");
  const name = "electron";
  const child = (await import(name)).utilityProcess.fork(path, parameters, {env, stdio: "ignore"});
  return {process: child, send: (message) => child.postMessage(message)};
}

function startAsNode(path: string, parameters: string[], env: NodeJS.ProcessEnv): Child {
  const child = fork(path, parameters, {
    // These make Electron, and an app that Bun has compiled, run a script in place of the app.
    env: {...env, ELECTRON_RUN_AS_NODE: "1", BUN_BE_BUN: "1"},
    // Node's single executables have no such switch, so a Node.js that is installed has to do.
    execPath: isSingleExecutable() ? "node" : process.execPath,
    execArgv: [],
    stdio: "ignore",
  });
  return {process: child, send: (message) => void child.send(message, () => {})};
}

function isSingleExecutable(): boolean {
  return !process.versions.bun && !process.versions.electron && createRequire(import.meta.url)("node:sea").isSea();
}

/** Electron tells of a signal only in the exit code. */
function endingOf(code: number | null, signal: string | null | undefined): Ending {
  if (process.platform === "win32") return (code ?? 0) >>> 0 === CONTROL_C_EXIT ? "interrupted" : "ended";
  const inCode = Object.entries(constants.signals).find(([, number]) => number === (code ?? 0) % 128)?.[0];
  const name = signal === undefined ? inCode : signal;
  return name && !CRASHES.has(name) ? "interrupted" : "ended";
}
