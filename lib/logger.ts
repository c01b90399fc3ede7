import {invalid} from "./checks.js";
import {native} from "./native.js";

/** `debug` is llama.cpp's running commentary. `warn` includes every fault that cost speed. */
export type LogLevel = "error" | "warn" | "debug";

/** Takes one line, without a line break at its end. What it throws is ignored. */
export type Logger = (level: LogLevel, message: string) => void;

let current: Logger | undefined;

/**
 * Sets where foretoken's warnings and the logs of its llama.cpp go, for this thread.
 * @param logger Default: none, so only the few warnings that nobody should miss are printed, as Node's own.
 */
export function setLogger(logger: Logger | undefined): void {
  if (logger !== undefined && typeof logger !== "function") throw invalid("logger", "a function or undefined", logger);
  current = logger;
  if (logger) native.startLogging(log);
  else native.stopLogging();
}

/** For what the program's author must hear of even without a logger, such as a mistake in the calling code. */
export function warnVisibly(message: string): void {
  if (current) log("warn", message);
  else process.emitWarning(message, "ForetokenWarning");
}

const warned = new Set<string>();

/** The same, for what holds for the whole process. */
export function warnOnce(message: string): void {
  if (!warned.has(message)) warnVisibly(message);
  warned.add(message);
}

export function log(level: LogLevel, message: string): void {
  try {
    current?.(level, message);
  } catch {
    // Logs come from background work, where an exception would end the process.
  }
}
