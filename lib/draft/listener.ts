import type {Question, Responder} from "../../index.js";
import {messageOf} from "../errors.js";

/** Answers what the engine asks while it drafts. */
interface Owner {
  answer(question: Question, responder: Responder): Promise<void>;
}

/** The binding holds a listener for ever, so that must not hold its owner. */
export function listenerFor(owner: Owner | undefined): (question: Question, responder: Responder) => void {
  const held = owner && new WeakRef(owner);
  return (question, responder) => {
    const answered = held?.deref()?.answer(question, responder) ?? Promise.reject(new Error("its owner is gone"));
    answered.catch((error: unknown) => responder.fail(messageOf(error)));
  };
}
