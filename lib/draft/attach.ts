// Brings a draft model into an engine, once for all the sequences that use it.

import type {Llama} from "node-llama-cpp";
import type {NativeEngine, NativeModel, Question, Responder, Response} from "../../index.js";
import {messageOf} from "../errors.js";
import {Door} from "../host/door.js";
import {ContextKernels} from "../host/kernels.js";
import {threadLimit} from "../host/threads.js";
import {textsOf} from "../host/vocabulary.js";
import {native} from "../native.js";
import type {Backend} from "./backend.js";
import {evaluateOnHost} from "./host-evaluate.js";

const attached = new WeakMap<NativeEngine, WeakMap<Backend, Promise<NativeModel>>>();

/** Rejects if its tokens cannot become the target's. */
export function modelIn(engine: NativeEngine, backend: Backend, llama: Llama): Promise<NativeModel> {
  const models = attached.get(engine) ?? new WeakMap<Backend, Promise<NativeModel>>();
  const model = models.get(backend) ?? add(engine, backend, llama);
  attached.set(engine, models.set(backend, model));
  return model;
}

async function add(engine: NativeEngine, backend: Backend, llama: Llama): Promise<NativeModel> {
  if (backend.name === "host") await Door.of(backend.sequences[0].context).proving;
  const lease = backend.name === "host" ? ContextKernels.of(backend.sequences[0].context).join("either") : undefined;
  const kernels = lease?.arithmetic.kernels ?? native.buildInfo().kernels ?? "host";
  lease?.release();
  const placement = {...backend.placement, kernels, threads: Math.min(backend.placement.threads, threadLimit(llama))};
  const model = backend.name === "native" ? backend.context : textsOf(backend.sequences[0].model);
  const listener = listenerFor(new WeakRef(backend), serve);
  return backend.places.add(await engine.addModel({...backend, placement}, model, listener));
}

async function serve(backend: Backend, question: Question): Promise<Response> {
  if (backend.name !== "host" || question.kind !== "Evaluate") throw new Error(`it was asked for ${question.kind}`);
  const options = {priority: question.priority, canShift: backend.canShift};
  const replies = question.requests.map((request) =>
    evaluateOnHost(backend.sequences[request.slot] ?? backend.sequences[0], request, options),
  );
  return {kind: "Evaluate", replies: await Promise.all(replies)};
}

/** The binding holds a listener for ever, so that must not hold its owner. */
export function listenerFor<Owner extends object>(
  owner: WeakRef<Owner> | undefined,
  answer: (owner: Owner, question: Question) => Promise<Response>,
): (question: Question, responder: Responder) => void {
  return (question, responder) => {
    const found = owner?.deref();
    (found ? answer(found, question) : Promise.reject(new Error("its owner is gone")))
      .then((response) => responder.answer(response))
      .catch((error: unknown) => responder.fail(messageOf(error)));
  };
}
