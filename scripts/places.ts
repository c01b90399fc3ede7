// Where things are. The cache is outside the checkout, so that all clones share one build and one set of models.

import {join} from "node:path";
import {fileURLToPath} from "node:url";
import envPaths from "env-paths";

export const root = fileURLToPath(new URL("..", import.meta.url));
export const cache = process.env.FORETOKEN_CACHE ?? envPaths("foretoken", {suffix: ""}).cache;
export const modelsFolder = join(cache, "models");
