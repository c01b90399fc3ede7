import {spawnSync, type SpawnSyncOptions} from "node:child_process";
import {root} from "./places.js";

/** npm's commands are batch files on Windows, which only a shell starts. */
const needsShell = (command: string) => process.platform === "win32" && ["npm", "npx"].includes(command);

export function fail(message: string): never {
  console.error(message);
  process.exit(1);
}

/** Runs a command in the checkout, and ends this script if it fails. Returns its output if that is piped. */
export function run(command: string, parameters: string[], options: SpawnSyncOptions = {}): string {
  const line = [command, ...parameters].join(" ");
  console.error(`$ ${line}`);
  const result = spawnSync(command, parameters, {cwd: root, stdio: "inherit", shell: needsShell(command), ...options});
  if (result.status !== 0)
    fail(`Failed (${result.error?.message ?? result.signal ?? `exit code ${result.status}`}): ${line}`);
  return String(result.stdout ?? "");
}

export function output(command: string, parameters: string[], options: SpawnSyncOptions = {}): string {
  return run(command, parameters, {...options, stdio: ["ignore", "pipe", "inherit"]});
}

export function succeeds(command: string, ...parameters: string[]): boolean {
  return spawnSync(command, parameters, {stdio: "ignore", shell: needsShell(command)}).status === 0;
}
