// The child's side of start.ts.

import {EventEmitter, once} from "node:events";

export interface Report {
  message: string;
  isLast: boolean;
}

/** What a utility process of Electron has in place of `process.send`. */
interface ParentPort {
  postMessage(report: Report): void;
  on(name: "message", hear: () => void): void;
}

const {parentPort} = process as {parentPort?: ParentPort};
const replies = new EventEmitter();
(parentPort ?? process).on("message", () => replies.emit("heard"));
process.on("disconnect", () => process.kill(process.pid, "SIGKILL"));

async function send(said: Report): Promise<void> {
  const heard = once(replies, "heard");
  if (parentPort) parentPort.postMessage(said);
  else process.send?.(said);
  await heard;
}

/** Resolves when the parent has the message, so that a crash after it cannot lose it. */
export function report(message: string): Promise<void> {
  return send({message, isLast: false});
}

/** The parent ends this process when it has the message. Ending by itself would have llama.cpp clean up for nothing. */
export function finish(message: string): Promise<void> {
  return send({message, isLast: true});
}
