// The module hooks of `foretoken/register`. Node.js runs them in the app's thread, or before 22.15 in a thread of their
// own, where the next hook gives a promise.

export const HAND_OVER = Symbol.for("foretoken.register");

/** The host's module with its class `Llama`, which its index and its own command line both import. */
const LLAMA_MODULE = /\/node-llama-cpp\/dist\/bindings\/Llama\.js$/;
/** This code ends up in `dist` itself, or in a folder of it. */
const OWN_FOLDER = import.meta.url.slice(0, import.meta.url.lastIndexOf("/dist/") + "/dist/".length);

/** The index of the first copy of the host that the app has imported. A process can work with only one. */
let host: string | undefined;

interface Loaded {
  source?: string | ArrayBuffer | NodeJS.TypedArray | undefined;
}

/** Has foretoken import the app's copy of the host. */
export function resolve<Context extends {parentURL?: string | undefined}, Resolved>(
  specifier: string,
  context: Context,
  next: (specifier: string, context: Context) => Resolved,
): Resolved {
  const isOurs = specifier === "node-llama-cpp" && context.parentURL?.startsWith(OWN_FOLDER);
  return next((isOurs && host) || specifier, context);
}

/** Adds a line to that module as it is loaded. Its file stays as it is. */
export function load<Context>(
  url: string,
  context: Context,
  next: (url: string, context: Context) => Loaded | Promise<Loaded>,
): Loaded | Promise<Loaded> {
  const loaded = next(url, context);
  if (!LLAMA_MODULE.test(url)) return loaded;
  const index = new URL("../index.js", url).href;
  if ((host ??= index) !== index) return loaded;
  const line = `\nif (typeof Llama === "function") globalThis[Symbol.for(${JSON.stringify(HAND_OVER.description)})]?.(Llama);\n`;
  const extend = ({source, ...rest}: Loaded): Loaded =>
    source === undefined || source === null
      ? {source, ...rest}
      : {...rest, source: Buffer.from(source as string).toString() + line};
  return loaded instanceof Promise ? loaded.then(extend) : extend(loaded);
}
