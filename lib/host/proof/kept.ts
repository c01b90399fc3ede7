// Verdicts in the user's cache folder. One that is lost or damaged, or cannot be written, is just found again.

import {createHash} from "node:crypto";
import {mkdir, readdir, readFile, stat, writeFile} from "node:fs/promises";
import {cpus} from "node:os";
import {dirname, join} from "node:path";
import {cacheFolder} from "../../cache.js";
import {native} from "../../native.js";
import {inPackage} from "../../package.js";
import type {Verdict} from "./verdict.js";

/** What was tried: the host's addon and the libraries beside it, ours, and the CPU, by which the host picks among them. */
async function nameFor(file: string): Promise<string> {
  const hosts = (await readdir(dirname(file))).toSorted().map((name) => join(dirname(file), name));
  const describe = async (path: string) => stat(path).then(({size, mtimeMs}) => [path, size, mtimeMs]);
  const files = await Promise.all([...hosts, native.ownFile(), inPackage("dist/host/proof/child.js")].map(describe));
  return createHash("sha256")
    .update(JSON.stringify([files, cpus()[0]?.model]))
    .digest("hex")
    .slice(0, 32);
}

async function read(path: string): Promise<Verdict> {
  const {door, kernels} = JSON.parse(await readFile(path, "utf8"));
  // A pass is spelled out, so that no other JSON can be taken for one.
  if (![door, kernels].every((it) => it === true || typeof it === "string")) throw new Error("It is damaged.");
  return {door: door === true ? undefined : door, kernels: kernels === true ? undefined : kernels};
}

/** The verdict on these files if one is kept, and otherwise the one from `prove`, which is then kept. */
export async function keptOr(file: string, prove: () => Promise<Verdict>): Promise<Verdict> {
  const path = join(cacheFolder(), "verdicts", `${await nameFor(file)}.json`);
  return read(path).catch(async () => {
    const verdict = await prove();
    const text = JSON.stringify({host: file, door: verdict.door ?? true, kernels: verdict.kernels ?? true});
    await mkdir(dirname(path), {recursive: true})
      .then(() => writeFile(path, text))
      .catch(() => {});
    return verdict;
  });
}
