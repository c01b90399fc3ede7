// `npm run build`. It is also npm's `prepare`, so it installs nothing on the machine.

import {compile} from "./compile.js";
import {BUILD_TOOLS, requireTools} from "./tools.js";

requireTools(BUILD_TOOLS);
compile();
