// Prompts in Spec-Bench's format: a JSON object on each line, with `question_id`, `category` and `turns`.

import {readFile} from "node:fs/promises";
import {fileURLToPath} from "node:url";
import {messageOf} from "../errors.js";

export const BUILT_IN_PROMPTS = fileURLToPath(new URL("../../bench/prompts.jsonl", import.meta.url));

export interface Prompt {
  id: string;
  category: string;
  /** The first turn. */
  text: string;
}

export async function readPrompts(path: string): Promise<Prompt[]> {
  const text = await readFile(path)
    .then((bytes) => new TextDecoder("utf-8", {fatal: true}).decode(bytes))
    .catch((cause: unknown) => {
      throw new Error(`Cannot read the prompts in ${path} as UTF-8 text: ${messageOf(cause)}`, {cause});
    });
  const prompts = text.split(/\r\n?|\n/).flatMap((line, index) => {
    try {
      return line.trim() === "" ? [] : [parsePrompt(line, index + 1)];
    } catch (cause) {
      throw new Error(`Line ${index + 1} of ${path} is no prompt: ${messageOf(cause)}`, {cause});
    }
  });
  if (prompts.length === 0) throw new Error(`${path} has no prompts. Each line should be like {"turns": ["Hello"]}.`);
  return prompts;
}

function parsePrompt(line: string, number: number): Prompt {
  const {question_id: id, category, turns} = JSON.parse(line) ?? {};
  if (!Array.isArray(turns) || typeof turns[0] !== "string" || turns[0].trim() === "")
    throw new Error('it needs "turns", a list that starts with the text of the prompt');
  return {id: String(id ?? `line ${number}`), category: String(category ?? "general"), text: turns[0]};
}
