import {createRequire} from "node:module";
import {join} from "node:path";

/** The path of a file of this package. The build moves code between folders, so this does not count from the caller's. */
export function inPackage(path: string): string {
  return join(createRequire(import.meta.url).resolve("foretoken/package.json"), "..", path);
}
