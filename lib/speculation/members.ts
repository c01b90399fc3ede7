/** The sequences, contexts or models of a scope, each with a value. The host frees one that is collected, so none is held. */
export class Members<Member extends {readonly disposed: boolean}, Value> {
  readonly #members = new Set<WeakRef<Member>>();
  readonly #values = new WeakMap<Member, Value>();

  add(member: Member, value: Value): void {
    this.live();
    this.#members.add(new WeakRef(member));
    this.#values.set(member, value);
  }

  /** Returns its value, unless it has been taken out before. */
  remove(member: Member): Value | undefined {
    const value = this.#values.get(member);
    this.#values.delete(member);
    return value;
  }

  /** The oldest comes first. It forgets the others. */
  live(): [Member, Value][] {
    const live: [Member, Value][] = [];
    for (const held of this.#members) {
      const member = held.deref();
      if (member?.disposed === false && this.#values.has(member))
        live.push([member, this.#values.get(member) as Value]);
      else this.#members.delete(held);
    }
    return live;
  }

  /** Takes them all out, and returns their values. */
  clear(): Value[] {
    return this.live().map(([member]) => this.remove(member) as Value);
  }
}
