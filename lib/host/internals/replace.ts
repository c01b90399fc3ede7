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

/** Has `around` stand in for one method of one object. It gets a function that makes the call as it was meant. */
export function wrap<Owner extends object>(
  owner: Owner,
  name: keyof Owner,
  around: (call: () => unknown, parameters: unknown[]) => unknown,
): void {
  const method = owner[name] as (...parameters: unknown[]) => unknown;
  const wrapped = (...parameters: unknown[]) => around(() => method.apply(owner, parameters), parameters);
  replaceMembers(owner, {[name]: wrapped} as Partial<Owner>);
}
