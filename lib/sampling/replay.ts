import type {Token} from "node-llama-cpp";
import type {Columns} from "../../index.js";
import {applyStage, callStage, cloneStage, type CustomStage, holdStage} from "./custom-stage.js";

/** A custom stage under a draft model. To take refuted tokens back, it starts over and hears the rest again. */
export class StageReplay {
  readonly #first: CustomStage;
  #stage: CustomStage | undefined;
  #heard: Uint32Array = new Uint32Array();

  constructor(stage: CustomStage) {
    // Held for good: disposing the chain must not dispose a stage that a predictor shares.
    this.#first = holdStage(cloneStage(stage));
  }

  restart(): void {
    this.#stage = undefined;
  }

  /** Applies the stage as it stands after `answer`. */
  apply(answer: Uint32Array, columns: Columns): Columns {
    const goesOn = this.#heard.every((token, index) => token === answer[index]);
    const known = goesOn ? this.#stage : undefined;
    const stage = known ?? this.#startOver();
    this.#stage = undefined;
    for (const token of answer.subarray(known ? this.#heard.length : 0))
      callStage(stage, () => stage.accept?.(token as Token));
    this.#stage = stage;
    this.#heard = answer;
    return applyStage(stage, columns);
  }

  #startOver(): CustomStage {
    const stage = cloneStage(this.#first);
    if (stage === this.#first) callStage(stage, () => stage.reset?.());
    return stage;
  }
}
