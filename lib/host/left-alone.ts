const marked = new WeakSet<object>();

/** Marks the options of a load of foretoken's own, which an enabled `Llama` passes on to the host as it is. */
export function leftAlone<Options extends object>(options: Options): Options {
  marked.add(options);
  return options;
}

export function isLeftAlone(options: object): boolean {
  return marked.has(options);
}
