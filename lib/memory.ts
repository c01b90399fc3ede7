import type {NativeMemory} from "../index.js";
import {checkInteger, checkString, invalid} from "./checks.js";
import {disposedError} from "./errors.js";
import {absolutePath} from "./model-uri.js";
import {native} from "./native.js";
import {checkOptions} from "./options.js";

/** The memory holds text, so that it serves any model. This is about a token's share of it. */
const BYTES_PER_TOKEN = 4;
const MOST_TOKENS = 2 ** 25;

/** Where a draft memory is kept, and how much it holds. */
export interface DraftMemoryOptions {
  /** Its file, which is created if there is none. Default: none, so it ends with the process. */
  path?: string | URL | undefined;
  /** From 1 to 33,554,432, each counted as four bytes of text. The oldest go first. Default: 1,000,000. */
  maxTokens?: number | undefined;
}

/** The option that shares a memory. */
export interface MemoryOption {
  /** Drafts from this memory, and adds each answer to it. Default: none, so no text passes between sequences. */
  memory?: DraftMemory | undefined;
}

/** Opens a memory of earlier answers to draft from. It holds users' text, so give each tenant their own. */
export async function openDraftMemory(options: DraftMemoryOptions = {}): Promise<DraftMemory> {
  const {path, maxTokens = 1_000_000} = checkOptions("openDraftMemory", options, ["path", "maxTokens"]);
  const bytes = BYTES_PER_TOKEN * checkInteger("maxTokens", maxTokens, 1, MOST_TOKENS);
  const memory = new native.NativeMemory(bytes, path === undefined ? undefined : absolutePath("path", path));
  await memory.open();
  return new DraftMemory(memory, bytes);
}

/** Text that later answers may repeat. Get one from `openDraftMemory`. */
export class DraftMemory {
  /** @internal */
  readonly native: NativeMemory;
  readonly #bytes: number;
  /** Changes take effect in the order of their calls. It never rejects. */
  #latest: Promise<unknown> = Promise.resolve();
  #disposal: Promise<void> | undefined;

  /** @internal */
  constructor(memory: NativeMemory, bytes: number) {
    this.native = memory;
    this.#bytes = bytes;
  }

  /** Whether `dispose` was called. */
  get disposed(): boolean {
    return this.#disposal !== undefined;
  }

  /** Adds a text that answers may repeat. Resolves when it is in use and in the file. */
  async add(text: string): Promise<void> {
    const end = checkString("text", text).slice(-this.#bytes);
    await this.#change(() => (end === "" ? undefined : this.native.add(end)));
  }

  /** Forgets all text, in the file too. */
  async clear(): Promise<void> {
    await this.#change(() => this.native.clear());
  }

  /** Resolves when all is in the file and that is closed. Sequences that have the memory go on without it. */
  dispose(): Promise<void> {
    return (this.#disposal ??= this.#change(() => this.native.close()));
  }

  /** The same as `dispose`. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.dispose();
  }

  #change(change: () => Promise<void> | undefined): Promise<void> {
    if (this.disposed) throw disposedError("memory");
    const done = this.#latest.then(change);
    this.#latest = done.catch(() => {});
    return done;
  }
}

export function checkMemoryOption(memory: unknown): DraftMemory | undefined {
  if (memory !== undefined && !(memory instanceof DraftMemory))
    throw invalid("memory", "what openDraftMemory resolves to", memory);
  if (memory?.disposed) throw disposedError("memory");
  return memory;
}
