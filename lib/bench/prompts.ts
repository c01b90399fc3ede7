// Reads prompts as people have them: one on each line of a text, a JSON array, or JSON lines.

import {readFile} from "node:fs/promises";
import {extname} from "node:path";
import type {ChatHistoryItem} from "node-llama-cpp";
import {messageOf} from "../errors.js";
import {inPackage} from "../package.js";

export const BUILT_IN_PROMPTS = inPackage("bench/prompts.jsonl");

const FORMATS =
  'Give a prompt on each line of a text file, a JSON array, or JSON lines with "prompt", "messages" or "turns".';
/** Their lines would pass for prompts. */
const OTHER_FORMATS = /^\.(csv|tsv|ya?ml|toml|xml|html?|rtf)$/i;

export interface Request {
  /** The user's latest message. */
  text: string;
  /** The messages before it. */
  history?: ChatHistoryItem[] | undefined;
}

export interface Prompt extends Request {
  id: string;
  category: string;
}

export async function readPrompts(path: string): Promise<Prompt[]> {
  const text = await readFile(path)
    .then((bytes) => new TextDecoder("utf-8", {fatal: true}).decode(bytes))
    .catch((cause: unknown) => {
      throw new Error(`Cannot read the prompts in ${path} as UTF-8 text: ${messageOf(cause)}`, {cause});
    });
  if (text.includes("\0")) throw new Error(`${path} is not UTF-8 text. ${FORMATS}`);
  if (OTHER_FORMATS.test(extname(path)))
    throw new Error(`Prompts cannot be read from a ${extname(path)} file. ${FORMATS}`);
  const prompts = entriesOf(text, path).map(([place, read]) => {
    try {
      return toPrompt(read(), place.toLowerCase());
    } catch (cause) {
      throw new Error(`${place} of ${path} is no prompt: ${messageOf(cause)}`, {cause});
    }
  });
  if (prompts.length === 0) throw new Error(`${path} has no prompts. ${FORMATS}`);
  return prompts;
}

function entriesOf(text: string, path: string): [place: string, read: () => unknown][] {
  // An array, or one object over several lines.
  if (/^\s*(\[\s*[{"\]]|\{\s*[\r\n])/.test(text)) {
    try {
      return [JSON.parse(text)].flat().map((item, index) => [`Item ${index + 1}`, () => item]);
    } catch (cause) {
      throw new Error(`${path} is not valid JSON: ${messageOf(cause)}`, {cause});
    }
  }
  const isJson = /^\s*\{\s*"/.test(text) || /^\.(jsonl?|ndjson)$/i.test(extname(path));
  const lines = text.split(/\r\n?|\n/);
  return lines.flatMap((line, index) =>
    line.trim() ? [[`Line ${index + 1}`, () => (isJson ? JSON.parse(line) : line)]] : [],
  );
}

function toPrompt(item: unknown, place: string): Prompt {
  const fields = (typeof item === "string" ? {prompt: item} : (item ?? {})) as Record<string, unknown>;
  const {question_id: id = fields.id, category, prompt, turns, messages} = fields;
  const request = Array.isArray(messages)
    ? fromMessages(messages)
    : {text: prompt ?? (Array.isArray(turns) && turns[0])};
  if (typeof request.text !== "string" || request.text.trim() === "")
    throw new Error('it needs a text in "prompt", a message of the user in "messages", or a list of texts in "turns"');
  return {id: String(id ?? place), category: String(category ?? "general"), ...request, text: request.text};
}

/** What follows the user's last message is left out: that is the answer to time. */
function fromMessages(messages: {role?: unknown; content?: unknown}[]): Partial<Request> {
  const items = messages.map((message): ChatHistoryItem => {
    const parts = Array.isArray(message?.content) ? message.content.map((part) => part?.text) : [message?.content];
    if (parts.some((part) => typeof part !== "string")) throw new Error('a message\'s "content" is not text');
    const text = parts.join("");
    if (message.role === "assistant") return {type: "model", response: [text]};
    if (message.role === "system" || message.role === "user") return {type: message.role, text};
    throw new Error(`a message has the role ${JSON.stringify(message.role)}, not "system", "user" or "assistant"`);
  });
  const last = items.findLast((item) => item.type === "user");
  return last ? {text: last.text, history: items.slice(0, items.indexOf(last))} : {};
}
