import {spawn} from "node:child_process";
import {once} from "node:events";
import {readdirSync} from "node:fs";
import {text} from "node:stream/consumers";
import {fileURLToPath} from "node:url";

export const inCheckout = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

/** A process that does not end by itself is killed, and its `code` is then the signal. */
export async function runProcess(command, parameters, {input = "", env = {}, cwd = inCheckout(""), onOutput} = {}) {
  const options = {
    cwd,
    env: {...process.env, NODE_TEST_CONTEXT: undefined, ...env},
    timeout: 400_000,
    killSignal: "SIGKILL",
  };
  const child = spawn(command, parameters, options);
  child.stdin.end(input);
  let stdout = "";
  child.stdout.setEncoding("utf8").on("data", (chunk) => {
    stdout += chunk;
    onOutput?.(child);
  });
  const [stderr, [code, signal]] = await Promise.all([text(child.stderr), once(child, "close")]);
  return {code: code ?? signal, stdout, stderr};
}

export const runNode = (parameters, options) => runProcess(process.execPath, parameters, options);

/** The path of Bun's executable. */
export function bun() {
  const builds = readdirSync(inCheckout("node_modules/@oven")).filter((name) => !name.includes("musl"));
  return inCheckout(`node_modules/@oven/${builds[0]}/bin/bun`);
}
