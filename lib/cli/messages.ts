import {PassThrough} from "node:stream";
import type {Interface} from "node:readline";

/** Pasted lines come within this time of each other, and typed ones never do. */
const PASTE_MS = 25;

/** What is entered at a terminal, with the lines of a pasted block as one message. */
export function messagesOf(lines: Interface): AsyncIterable<string> {
  const [messages, block] = [new PassThrough({objectMode: true}), [] as string[]];
  let timer: NodeJS.Timeout | undefined;
  const send = () => block.length > 0 && messages.write(block.splice(0).join("\n"));
  lines.on("line", (line) => {
    block.push(line);
    clearTimeout(timer);
    // The last line of a block that has no line break at its end waits for Enter.
    timer = setTimeout(() => lines.line === "" && send(), PASTE_MS);
  });
  lines.on("close", () => (send(), messages.end()));
  return messages;
}
