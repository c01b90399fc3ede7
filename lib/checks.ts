// Checks on the arguments of the public API. The binding converts numbers without a word, so nothing
// reaches it unchecked.

import {inspect} from "node:util";
import {codedError, type ForetokenError} from "./errors.js";

export const MOST_STATE_TOKENS = 2 ** 23;
/** In any list but one of tokens: four times the largest vocabularies. */
export const MOST_ITEMS = 2 ** 20;
export const MOST_DRAFT_TOKENS = 1024;
export const LARGEST_INT32 = 2 ** 31 - 1;
export const LARGEST_UINT32 = 2 ** 32 - 1;
const LARGEST_FLOAT32 = 3.4e38;

export function describe(value: unknown): string {
  return inspect(value, {depth: -1, maxStringLength: 60, maxArrayLength: 4, breakLength: Infinity});
}

export function invalid(name: string, expected: string, actual: unknown): ForetokenError {
  return codedError("ERR_INVALID_ARGUMENT", `${name} must be ${expected}, but it is ${describe(actual)}.`);
}

export function checkLimit(name: string, count: number, limit: number): number {
  if (count > limit) throw codedError("ERR_LIMIT_EXCEEDED", `${name} must be at most ${limit}, but it is ${count}.`);
  return count;
}

export function checkInteger(name: string, value: unknown, min = 0, max = LARGEST_INT32): number {
  if (typeof value === "number" && Number.isInteger(value) && value >= min && value <= max) return value;
  throw invalid(name, `an integer from ${min} to ${max}`, value);
}

export function checkFinite(name: string, value: unknown, min = -LARGEST_FLOAT32, max = LARGEST_FLOAT32): number {
  if (typeof value === "number" && value >= min && value <= max) return value;
  const bounds = [min > -LARGEST_FLOAT32 ? ` from ${min}` : "", max < LARGEST_FLOAT32 ? ` to ${max}` : ""];
  throw invalid(name, `a finite number${bounds.join("")}`, value);
}

/** Any number but NaN. */
export function checkNumber(name: string, value: unknown): number {
  if (typeof value === "number" && !Number.isNaN(value)) return value;
  throw invalid(name, "a number", value);
}

export function checkFlag(name: string, value: unknown): boolean | undefined {
  if (value === undefined || typeof value === "boolean") return value;
  throw invalid(name, "true or false", value);
}

export function checkString(name: string, value: unknown): string {
  if (typeof value === "string") return value;
  throw invalid(name, "a string", value);
}

export function checkObject<T>(name: string, value: T): T {
  if (typeof value === "object" && value !== null && !Array.isArray(value)) return value;
  throw invalid(name, "an object", value);
}

export function checkList<T>(name: string, value: Iterable<T>): T[] {
  if (typeof (value as Partial<Iterable<T>> | null)?.[Symbol.iterator] !== "function" || typeof value !== "object")
    throw invalid(name, "an array or another iterable", value);
  if (Array.isArray(value)) checkLimit(`The length of ${name}`, value.length, MOST_ITEMS);
  const items: T[] = [];
  for (const item of value)
    if (items.push(item) > MOST_ITEMS)
      throw codedError("ERR_LIMIT_EXCEEDED", `The length of ${name} must be at most ${MOST_ITEMS}, but it is more.`);
  return items;
}

/** The options of a load. */
export function checkLoadOptions({signal, onLoadProgress}: {signal?: unknown; onLoadProgress?: unknown}): void {
  if (signal !== undefined && !(signal instanceof AbortSignal)) throw invalid("signal", "an AbortSignal", signal);
  if (onLoadProgress !== undefined && typeof onLoadProgress !== "function")
    throw invalid("onLoadProgress", "a function", onLoadProgress);
}

export function isToken(value: unknown, vocabularySize = LARGEST_INT32): boolean {
  return typeof value === "number" && Number.isInteger(value) && value >= 0 && value < vocabularySize;
}

export function checkToken(name: string, value: unknown): number {
  return checkInteger(name, value, 0, LARGEST_INT32 - 1);
}

/** Returns a copy: the host changes its arrays after handing them over. */
export function checkTokens(name: string, value: unknown): Uint32Array {
  if (!Array.isArray(value) && !(value instanceof Uint32Array) && !(value instanceof Int32Array))
    throw invalid(name, "an array of tokens", value);
  const copy = new Uint32Array(checkLimit(`The length of ${name}`, value.length, MOST_STATE_TOKENS));
  for (let index = 0; index < copy.length; index++) {
    if (!isToken(value[index])) checkToken(`${name}[${index}]`, value[index]);
    copy[index] = value[index];
  }
  return copy;
}
