import {SingleBar} from "cli-progress";
import picocolors from "picocolors";

/** picocolors would also colour a pipe when CI is set. */
export const colors = picocolors.createColors(
  Boolean(process.stdout.isTTY) && !process.env.NO_COLOR && process.env.TERM !== "dumb",
);

/** Drops the control characters, but for line feeds and tabs, so that a text cannot command the terminal. */
export function printable(text: string): string {
  return text.replace(/(?![\n\t])\p{Cc}/gu, "");
}

export function oneLine(text: string): string {
  return printable(text).replace(/\s*\n\s*/g, " ");
}

/** Shows a bar on standard error during `work`. Where that is no terminal, it prints the label once. */
export async function withProgress<T>(
  label: string,
  work: (report: (fraction: number) => void) => Promise<T>,
): Promise<T> {
  if (!process.stderr.isTTY) console.error(oneLine(label));
  const bar = new SingleBar({
    format: "{bar} {percentage}% {label}",
    barsize: 24,
    clearOnComplete: true,
    linewrap: true,
  });
  bar.start(1000, 0, {label: oneLine(label)});
  try {
    return await work((fraction) => bar.update(Math.round(1000 * fraction)));
  } finally {
    bar.stop();
  }
}
