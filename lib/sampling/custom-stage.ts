import type {Token} from "node-llama-cpp";
import type {Columns} from "../../index.js";
import {invalid} from "../checks.js";
import {codedError, messageOf} from "../errors.js";
import {arrayOf, type TokenDataArray} from "./token-data-array.js";

/** A sampler stage written in JavaScript. None of its methods may be async. */
export interface CustomStage {
  /** What `getName` returns. Default: `"custom"`. */
  readonly name?: string;
  /** Changes the candidates in place. */
  apply(candidates: TokenDataArray): void;
  /** Hears which token was chosen. */
  accept?(token: Token): void;
  /** Forgets what it has heard. */
  reset?(): void;
  /** A copy in the same state. Without this method, a copied chain shares the stage. */
  clone?(): CustomStage;
  /** Called when the last chain that holds the stage removes it or is disposed. */
  dispose?(): void;
}

export function checkCustomStage(stage: CustomStage | CustomStage["apply"]): CustomStage {
  if (typeof stage === "function") return {apply: stage as CustomStage["apply"]};
  if (typeof stage?.apply !== "function") throw invalid("stage", "a function, or an object with apply()", stage);
  return stage;
}

/** Calls into a stage, so that what it throws comes out with a code. */
export function callStage<T>(stage: CustomStage, call: () => T): T {
  try {
    const result = call();
    if (result instanceof Promise) {
      result.catch(() => {});
      throw new Error("it returned a promise, but stages must be synchronous");
    }
    return result;
  } catch (cause) {
    throw codedError("ERR_SAMPLER_FAILED", `The ${stage.name ?? "custom"} stage failed: ${messageOf(cause)}`, {cause});
  }
}

export function cloneStage(stage: CustomStage): CustomStage {
  return checkCustomStage(callStage(stage, () => stage.clone?.() ?? stage));
}

/** The number of places in chains that each stage has. */
const holders = new WeakMap<CustomStage, number>();

export function holdStage(stage: CustomStage): CustomStage {
  holders.set(stage, (holders.get(stage) ?? 0) + 1);
  return stage;
}

export function releaseStage(stage: CustomStage): void {
  holders.set(stage, (holders.get(stage) ?? 1) - 1);
  if (holders.get(stage) === 0) callStage(stage, () => stage.dispose?.());
}

/** Takes `columns` over. */
export function applyStage(stage: CustomStage, columns: Columns): Columns {
  const candidates = arrayOf(columns);
  callStage(stage, () => stage.apply(candidates));
  return candidates.columns;
}
