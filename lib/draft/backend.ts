import type {LlamaContextSequence} from "node-llama-cpp";
import type {NativeSequence} from "../../index.js";
import {deviceOf, type Placement} from "../host/device.js";
import {threadsOf} from "../host/threads.js";
import {type Vocabulary, vocabularyOf} from "../host/vocabulary.js";

/** A draft model that is ready to run, in foretoken's llama.cpp or on a sequence of the host. */
export type Backend = ({name: "native"; sequence: NativeSequence} | {name: "host"; sequence: LlamaContextSequence}) &
  Placement & {
    threads: number;
    /** The tokens that its context holds. */
    capacity: number;
    batchSize: number;
    parameters: number;
    bytes: number;
    vocabulary: Vocabulary;
  };

export function hostBackend(sequence: LlamaContextSequence): Backend {
  const {context, model} = sequence;
  return {
    name: "host",
    sequence,
    ...deviceOf(model),
    threads: threadsOf(context),
    // The host shifts the context rather than fill its last place.
    capacity: context.contextSize - 1,
    batchSize: context.batchSize,
    parameters: model.fileInsights.totalParameters,
    bytes: model.fileInsights.modelSize,
    vocabulary: vocabularyOf(model),
  };
}
