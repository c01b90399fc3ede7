import {resolve} from "node:path";
import envPaths from "env-paths";

/** The user's folder for what foretoken can make again. */
export function cacheFolder(): string {
  return resolve(process.env.FORETOKEN_CACHE || envPaths("foretoken", {suffix: ""}).cache);
}
