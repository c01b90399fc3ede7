/** Changes this one object, never its prototype. Returns a function that puts back what it had. */
export function replaceMembers<Owner extends object>(owner: Owner, members: Partial<Owner>): () => void {
  const before = Object.keys(members).map((name) => [name, Object.getOwnPropertyDescriptor(owner, name)] as const);
  Object.defineProperties(owner, Object.getOwnPropertyDescriptors(members));
  return () => {
    for (const [name, own] of before)
      if (own) Object.defineProperty(owner, name, own);
      else Reflect.deleteProperty(owner, name);
  };
}

/** The methods of a native context that take no argument. */
export type NativeMethods = Record<"decodeBatch" | "dispose", () => unknown>;

export function wrap(owner: NativeMethods, name: keyof NativeMethods, around: (call: () => unknown) => unknown): void {
  const method = owner[name];
  replaceMembers(owner, {[name]: () => around(() => method.call(owner))});
}
