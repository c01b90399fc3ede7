/**
 * Whether node-llama-cpp would download this. Anything else is a path, and is kept from its `resolveModelFile`,
 * which would look for a relative one in its own models folder.
 */
export function isModelUri(text: string): boolean {
  return /^(hf:|huggingface:|hf\.co\/|huggingface\.co\/|https?:\/\/)/.test(text);
}
