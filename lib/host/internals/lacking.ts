// This folder is the one door to node-llama-cpp's internals: no file outside it names a member with an underscore.
// docs/host-internals.md says why each is needed.

/** The names under which `owner` has no value of this type. */
export function lacking(owner: unknown, type: string, names: readonly string[]): string[] {
  return names.filter((name) => typeof (owner as Record<string, unknown> | undefined)?.[name] !== type);
}
