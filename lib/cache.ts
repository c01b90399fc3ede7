// The user's folder for what foretoken can make again. A file that is lost or damaged, or cannot be written, is just
// made anew.

import {createHash, randomUUID} from "node:crypto";
import {link, mkdir, readFile, rename, rm, writeFile} from "node:fs/promises";
import {join, resolve} from "node:path";
import envPaths from "env-paths";

export function cacheFolder(...inside: string[]): string {
  return resolve(process.env.FORETOKEN_CACHE || envPaths("foretoken", {suffix: ""}).cache, ...inside);
}

export function hashOf(value: unknown): string {
  return createHash("sha256").update(JSON.stringify(value)).digest("hex").slice(0, 32);
}

/** What the folder has under this key, or else what `make` gives. Of processes that make it at once, the first wins. */
export async function keptOr<T>(
  folder: string,
  key: unknown,
  make: () => Promise<T>,
  isWorthKeeping: (value: T) => boolean = () => true,
): Promise<T> {
  const [path, unfinished] = [join(folder, `${hashOf(key)}.json`), join(folder, `${randomUUID()}.tmp`)];
  const read = async (): Promise<T> => {
    const {value, checksum} = JSON.parse(await readFile(path, "utf8"));
    if (checksum !== hashOf([key, value])) throw new Error("It is damaged.");
    return value;
  };
  const keep = async (value: T) => {
    await mkdir(folder, {recursive: true});
    await writeFile(unfinished, JSON.stringify({value, checksum: hashOf([key, value])}));
    // Unlike renaming, linking fails if there is a file already.
    await link(unfinished, path).catch(() => read().catch(() => rename(unfinished, path)));
  };
  return read().catch(async () => {
    const value = await make();
    if (isWorthKeeping(value))
      await keep(value)
        .finally(() => rm(unfinished, {force: true}))
        .catch(() => {});
    return read().catch(() => value);
  });
}
