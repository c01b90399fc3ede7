// What `foretoken check` recommends: the code that it has measured to be the fastest.

import {oneLine} from "./terminal.js";

/** A smaller gain could be noise, and is not worth the model's memory. */
const WORTHWHILE = 1.05;

export const OWN_HEAD = "The target's own head";

/** In tokens per second. */
interface Speeds {
  plain: number;
  withoutModel: number;
  /** The fastest draft model, if any fits. */
  best: {name: string; draftPath: string; speed: number} | undefined;
}

/**
 * @param speeds Absent if the target was too slow to time.
 * @param isRecurrent Such a target was timed with snapshots, which have to be asked for before its context is created.
 */
export function advice(speeds: Speeds | undefined, isRecurrent = false): string {
  const speculative = isRecurrent ? forModel : forSequence;
  if (!speeds)
    return `The target gives too few tokens in a minute to tell: try foretoken bench. Until then, use:${speculative("")}`;
  const {plain, withoutModel, best} = speeds;
  if (best && best.speed >= WORTHWHILE * Math.max(plain, withoutModel)) {
    if (best.name === OWN_HEAD) return `${OWN_HEAD} pays on this machine. Use:${forOwnHead(best.draftPath)}`;
    const options = `, {\n    draftModelPath: ${JSON.stringify(best.draftPath)},\n  }`;
    return `${oneLine(best.name)} pays on this machine. Use:${speculative(options)}`;
  }
  if (withoutModel >= plain) return `No draft model pays on this machine. Use:${speculative("")}`;
  return `No draft model pays on this machine, and plain decoding was faster than foretoken without one. These prompts
ask for new text: foretoken bench also times edits, which gain more. For text like this, use:

  const session = new LlamaChatSession({contextSequence: context.getSequence()});`;
}

function forOwnHead(path: string): string {
  return `

  import {enableSpeculation} from "foretoken";

  await enableSpeculation(llama); // Before llama.loadModel.

For a model that is loaded already, give its own file. The head then runs on the CPU:

  await enableSpeculation(model, {draftModelPath: ${JSON.stringify(path)}});`;
}

function forModel(options: string): string {
  return `

  import {enableSpeculation} from "foretoken";

  await enableSpeculation(model${options}); // Before model.createContext.`;
}

function forSequence(options: string): string {
  return `

  import {createSpeculativeSequence} from "foretoken";

  const contextSequence = await createSpeculativeSequence(context${options});
  const session = new LlamaChatSession({contextSequence});`;
}
