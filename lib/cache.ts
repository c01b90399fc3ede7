import envPaths from "env-paths";

/** The user's folder for what foretoken can make again. */
export function cacheFolder(): string {
  return process.env.FORETOKEN_CACHE || envPaths("foretoken", {suffix: ""}).cache;
}
