import {getModuleVersion} from "node-llama-cpp";

export const HOST_VERSION = await getModuleVersion();
/** docs/host-internals.md lists what a 3.20 or a 3.21 lacks. */
export const IS_OLD_HOST = /^3\.2[01]\./.test(HOST_VERSION);
