// Candidates as three typed arrays, which is how they are kept and how they cross to the binding.

import type {Columns} from "../../index.js";
import {checkToken, invalid, isToken} from "../checks.js";

export function emptyColumns(size: number, sorted = false): Columns {
  return {ids: new Int32Array(size), logits: new Float32Array(size), probabilities: new Float32Array(size), sorted};
}

export function copyColumns(columns: Columns, size = columns.ids.length): Columns {
  const {ids, logits, probabilities} = columns;
  return {
    ...columns,
    ids: ids.slice(0, size),
    logits: logits.slice(0, size),
    probabilities: probabilities.slice(0, size),
  };
}

export function columnsOfLogits(logits: Float32Array): Columns {
  const columns = emptyColumns(logits.length);
  for (let id = 0; id < logits.length; id++) columns.ids[id] = id;
  columns.logits.set(logits);
  return columns;
}

export function columnsOfMap(logits: ReadonlyMap<number, number>): Columns {
  const columns = emptyColumns(logits.size);
  let index = 0;
  logits.forEach((logit, id) => put(columns, index++, id, logit, 0));
  return columns;
}

export function columnsOfEntries(entries: readonly {id: number; logit: number; p?: number | undefined}[]): Columns {
  const columns = emptyColumns(entries.length);
  for (const [index, entry] of entries.entries()) {
    if (typeof entry !== "object" || entry === null)
      throw invalid(`Entry ${index}`, "an object with id and logit", entry);
    put(columns, index, entry.id, entry.logit, entry.p ?? 0);
  }
  return columns;
}

function put(columns: Columns, index: number, id: number, logit: number, p: number): void {
  if (!isToken(id)) checkToken(`The id of entry ${index}`, id);
  if (typeof logit !== "number") throw invalid(`The logit of entry ${index}`, "a number", logit);
  if (typeof p !== "number") throw invalid(`The p of entry ${index}`, "a number", p);
  columns.ids[index] = id;
  columns.logits[index] = logit;
  columns.probabilities[index] = p;
}
