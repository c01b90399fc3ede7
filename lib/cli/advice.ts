// What `foretoken check` recommends: the code that it has measured to be the fastest.

import {oneLine} from "./terminal.js";

/** A smaller gain could be noise, and is not worth the model's memory. */
const WORTHWHILE = 1.05;

/** In tokens per second. */
interface Speeds {
  plain: number;
  withoutModel: number;
  /** The fastest draft model, if any fits. */
  best: {name: string; draftPath: string; speed: number} | undefined;
}

/** @param speeds Absent if the target was too slow to time. */
export function advice(speeds: Speeds | undefined): string {
  if (!speeds)
    return `The target gives too few tokens in a minute to tell: try foretoken bench. Until then, use:${speculative("")}`;
  const {plain, withoutModel, best} = speeds;
  if (best && best.speed >= WORTHWHILE * Math.max(plain, withoutModel)) {
    const options = `, {\n    draftModelPath: ${JSON.stringify(best.draftPath)},\n  }`;
    return `${oneLine(best.name)} pays on this machine. Use:${speculative(options)}`;
  }
  if (withoutModel >= plain) return `No draft model pays on this machine. Use:${speculative("")}`;
  return `No draft model pays on this machine, and plain decoding was faster than foretoken without one. These prompts
ask for new text: foretoken bench also times edits, which gain more. For text like this, use:

  const session = new LlamaChatSession({contextSequence: context.getSequence()});`;
}

function speculative(options: string): string {
  return `

  import {createSpeculativeSequence} from "foretoken";

  const contextSequence = await createSpeculativeSequence(context${options});
  const session = new LlamaChatSession({contextSequence});`;
}
