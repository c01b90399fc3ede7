// Where things are. The cache is outside the checkout, so that all clones share one build and one set of models.

import {join} from "node:path";
import {fileURLToPath} from "node:url";
import {cacheFolder} from "../lib/cache.js";

export const root = fileURLToPath(new URL("..", import.meta.url));
export const cache = cacheFolder();
export const modelsFolder = join(cache, "models");
