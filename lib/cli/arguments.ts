export const MODEL_OPTIONS = {threads: {type: "string"}, cpu: {type: "boolean"}} as const;

export const MODEL_HELP = `  --threads N         CPU threads (default, or 0: one for each core)
  --cpu               Use no GPU`;

export const MODELS_NOTE = "A model is the path of a GGUF file, or a URI like hf:user/repository:Q8_0.";

/** The value of a numeric option, if it was given. */
export function numeric(
  name: string,
  text: string | undefined,
  min: number,
  max: number,
  isWhole = true,
): number | undefined {
  if (text === undefined) return undefined;
  const value = text.trim() === "" ? NaN : Number(text);
  if (value >= min && value <= max && (!isWhole || Number.isInteger(value))) return value;
  throw new Error(
    `--${name} must be a ${isWhole ? "whole " : ""}number from ${min} to ${max}, but it is ${JSON.stringify(text)}.`,
  );
}

export function modelArguments(command: string, positionals: string[]): [string, string | undefined] {
  const [target, draft] = positionals;
  if (target !== undefined && positionals.length <= 2) return [target, draft];
  throw new Error(`${command} takes a target model and at most one draft model. See foretoken ${command} --help.`);
}
