#!/usr/bin/env node
import {createRequire} from "node:module";
import {messageOf} from "../errors.js";
import {oneLine} from "./terminal.js";

const HELP = `Usage: foretoken <command> [options]

  chat <target> [draft]      Chat, with each token coloured by its source
  check <target> [draft...]  See whether draft models fit, and which pays most
  bench <target> [draft]     Compare plain decoding and all predictors

  foretoken <command> --help shows a command's options.
  foretoken --version shows the version.`;

// Loaded on demand, so that --help is quick and works on any platform.
const COMMANDS = new Map<string, () => Promise<{help: string; run(args: string[]): Promise<void>}>>([
  ["chat", () => import("./chat.js")],
  ["check", () => import("./check.js")],
  ["bench", () => import("./bench.js")],
]);

const isHelp = (word: string | undefined) => word === "--help" || word === "-h";

async function main([name, ...args]: string[]): Promise<void> {
  if (isHelp(name) || name === "help") return console.log(HELP);
  if (name === "--version" || name === "-v")
    return console.log(createRequire(import.meta.url)("foretoken/package.json").version);
  const command = await COMMANDS.get(name ?? "")?.();
  if (!command)
    throw new Error(
      `${name === undefined ? "Name a command" : `There is no command ${JSON.stringify(name)}`}: use chat, check or bench, or see foretoken --help.`,
    );
  return args.some(isHelp) ? console.log(command.help) : command.run(args);
}

function fail(error: NodeJS.ErrnoException): never {
  // A reader such as `head` has had enough.
  if (error?.code === "EPIPE") process.exit(0);
  const message =
    error?.code === "ERR_PARSE_ARGS_UNKNOWN_OPTION"
      ? `${error.message.split(". ", 1)[0]}. See --help.`
      : messageOf(error);
  console.error(`foretoken: ${oneLine(message)}`);
  process.exit(1);
}

process.stdout.on("error", fail);
// By default a signal skips the exit handlers, which stop llama-server and the drafting threads.
process.on("SIGINT", () => process.exit(130)).on("SIGTERM", () => process.exit(143));
await main(process.argv.slice(2)).catch(fail);
