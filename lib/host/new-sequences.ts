import type {LlamaContext, LlamaContextSequence} from "node-llama-cpp";

export type SequenceOptions = NonNullable<Parameters<LlamaContext["getSequence"]>[0]>;
export type GetSequence = (options: SequenceOptions) => LlamaContextSequence;

/** What foretoken does in place of one context's `getSequence`. */
export interface SequenceHooks {
  /** The host's own. */
  readonly plain: GetSequence;
  /** Set while the context is enabled, and once one of its sequences has been adopted. The first counts first. */
  enabled?: GetSequence | undefined;
  adopting?: GetSequence;
}

const all = new WeakMap<LlamaContext, SequenceHooks>();

/** Changes this one context, never its prototype. */
export function sequenceHooksOf(context: LlamaContext): SequenceHooks {
  const known = all.get(context);
  if (known) return known;
  const hooks: SequenceHooks = {plain: context.getSequence.bind(context)};
  context.getSequence = (options = {}) => (hooks.enabled ?? hooks.adopting ?? hooks.plain)(options);
  all.set(context, hooks);
  return hooks;
}

export function plainSequence(context: LlamaContext, options: SequenceOptions): LlamaContextSequence {
  return all.get(context)?.plain(options) ?? context.getSequence(options);
}
