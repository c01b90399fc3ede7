// The child's side of start.ts.

import {EventEmitter, once} from "node:events";

/** What a utility process of Electron has in place of `process.send`. */
interface ParentPort {
  postMessage(message: string): void;
  on(name: "message", hear: () => void): void;
}

const {parentPort} = process as {parentPort?: ParentPort};
const replies = new EventEmitter();
(parentPort ?? process).on("message", () => replies.emit("heard"));
process.on("disconnect", () => process.kill(process.pid, "SIGKILL"));

/** Resolves when the parent has the message, so that a crash after it cannot lose it. */
export async function report(message: string): Promise<void> {
  const heard = once(replies, "heard");
  if (parentPort) parentPort.postMessage(message);
  else process.send?.(message);
  await heard;
}
