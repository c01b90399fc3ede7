import type {NativeMemory} from "../index.js";
import {checkInteger, checkString, invalid} from "./checks.js";
import {disposedError, messageOf} from "./errors.js";
import {warnVisibly} from "./logger.js";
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
  /**
   * Its size, from 1 to 33,554,432, each counted as four bytes of text. The oldest go first. A file keeps the size that
   * it was last given. Default: the file's own size, and 1,000,000 for a new memory.
   */
  maxTokens?: number | undefined;
}

/** The option that shares a memory. */
export interface MemoryOption {
  /** Drafts from this memory, and adds each answer to it. Default: none, so no text passes between sequences. */
  memory?: DraftMemory | undefined;
}

/** Opens a memory of earlier answers to draft from. It holds users' text, so give each tenant their own. */
export async function openDraftMemory(options: DraftMemoryOptions = {}): Promise<DraftMemory> {
  const {path, maxTokens} = checkOptions("openDraftMemory", options, ["path", "maxTokens"]);
  const bytes =
    maxTokens === undefined ? undefined : BYTES_PER_TOKEN * checkInteger("maxTokens", maxTokens, 1, MOST_TOKENS);
  return new DraftMemory(await native.openMemory(path === undefined ? undefined : absolutePath("path", path), bytes));
}

/** Text that later answers may repeat. Get one from `openDraftMemory`. */
export class DraftMemory {
  /** @internal */
  readonly native: NativeMemory;
  /** Changes take effect in the order of their calls. It never rejects. */
  #latest: Promise<unknown> = Promise.resolve();
  #disposal: Promise<void> | undefined;
  #hasWarned = false;

  /** @internal */
  constructor(memory: NativeMemory) {
    this.native = memory;
  }

  /** Whether `dispose` was called. */
  get disposed(): boolean {
    return this.#disposal !== undefined;
  }

  /** Adds a text that answers may repeat. Resolves when it is in use and in the file. If it rejects, it is only in use. */
  async add(text: string): Promise<void> {
    const end = checkString("text", text).slice(-this.native.capacity);
    await this.#change(() => (end === "" ? undefined : this.native.add(end)));
  }

  /** @internal Adds an answer. Nobody waits for that, so the first one that cannot be saved gives a warning. */
  addAnswer(text: string): void {
    this.add(text).catch((error: unknown) => {
      if (!this.#hasWarned)
        warnVisibly(`${messageOf(error)} Answers that cannot be saved last only as long as the process.`);
      this.#hasWarned = true;
    });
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
