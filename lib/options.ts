import {distance} from "fastest-levenshtein";
import {checkObject, describe} from "./checks.js";
import {warnVisibly} from "./logger.js";

/** Checks that `options` is an object, and warns of each key that `owner` does not know. */
export function checkOptions<T extends object>(owner: string, options: T, known: readonly (keyof T & string)[]): T {
  for (const [key, value] of Object.entries(checkObject(`The options of ${owner}`, options))) {
    if (value === undefined || known.includes(key as keyof T & string)) continue;
    const farness = (name: string) => distance(key.slice(0, 100), name) / Math.max(key.length, name.length);
    const [nearest] = known.toSorted((a, b) => farness(a) - farness(b));
    warnVisibly(`${owner} has no option ${describe(key)}. The nearest is ${nearest}.`);
  }
  return options;
}
