// A GGUF file with made-up weights, of a Llama with one layer or a hybrid Qwen3.5 with two, which any llama.cpp loads in a moment.

const BYTE_TOKENS = Array.from({length: 256}, (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`);
const TOKENS = ["<unk>", "<s>", "</s>", ...BYTE_TOKENS];
/** GGUF's numbers for an unknown token, a marker and a byte. */
const TOKEN_TYPES = [2, 3, 3, ...BYTE_TOKENS.map(() => 6)];
export const VOCABULARY_SIZE = TOKENS.length;
export const byteToken = (byte: number): number => TOKENS.length - BYTE_TOKENS.length + byte;
const WIDTH = 32;
/** The hybrid's delta net has one head of keys and two of values, each of this width. */
const [STATE, CONVOLUTION] = [WIDTH / 2, 4];
const DELTA_NET = {
  full_attention_interval: 2,
  "ssm.conv_kernel": CONVOLUTION,
  "ssm.inner_size": WIDTH,
  "ssm.state_size": STATE,
  "ssm.time_step_rank": 2,
  "ssm.group_count": 1,
};
/** GGUF's numbers for the types of values, and what it aligns tensors to. */
const [UINT32, INT32, FLOAT32, STRING, LIST] = [4, 5, 6, 8, 9];
const ALIGNMENT = 32;

const uint32 = (value: number) => Buffer.from(Uint32Array.of(value).buffer);
const uint64 = (value: number) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const floats = (values: number[]) => Buffer.from(Float32Array.from(values).buffer);
const text = (value: string) => Buffer.concat([uint64(Buffer.byteLength(value)), Buffer.from(value)]);

function settings(isHybrid: boolean): Buffer[][] {
  const name = isHybrid ? "qwen35" : "llama";
  const sizes = {
    block_count: isHybrid ? 2 : 1,
    context_length: 256,
    embedding_length: WIDTH,
    feed_forward_length: WIDTH,
    "attention.head_count": 1,
    ...(isHybrid && DELTA_NET),
  };
  const axes = [
    text("qwen35.rope.dimension_sections"),
    uint32(LIST),
    uint32(INT32),
    uint64(4),
    ...[6, 5, 5, 0].map(uint32),
  ];
  return [
    [text("general.architecture"), uint32(STRING), text(name)],
    [text(`${name}.attention.layer_norm_rms_epsilon`), uint32(FLOAT32), floats([1e-5])],
    ...Object.entries(sizes).map(([key, size]) => [text(`${name}.${key}`), uint32(UINT32), uint32(size)]),
    ...(isHybrid ? [axes] : []),
    [text("tokenizer.ggml.model"), uint32(STRING), text("llama")],
    [text("tokenizer.ggml.tokens"), uint32(LIST), uint32(STRING), uint64(TOKENS.length), ...TOKENS.map(text)],
    [text("tokenizer.ggml.token_type"), uint32(LIST), uint32(INT32), uint64(TOKENS.length), ...TOKEN_TYPES.map(uint32)],
  ];
}

type Shape = [name: string, ...sizes: number[]];

function shapesOf(isHybrid: boolean): Shape[] {
  const norms = (...names: string[]) => names.map((name): Shape => [`${name}_norm.weight`, WIDTH]);
  const squares = (...names: string[]) => names.map((name): Shape => [`${name}.weight`, WIDTH, WIDTH]);
  const common = [...norms("attn", isHybrid ? "post_attention" : "ffn"), ...squares("ffn_gate", "ffn_up", "ffn_down")];
  const attention: Shape[] = [
    ["attn_q.weight", WIDTH, isHybrid ? 2 * WIDTH : WIDTH],
    ...squares("attn_k", "attn_v", "attn_output"),
    ...(isHybrid ? norms("attn_q", "attn_k") : []),
  ];
  const deltaNet: Shape[] = [
    ["attn_qkv.weight", WIDTH, 4 * STATE],
    ["ssm_conv1d.weight", CONVOLUTION, 4 * STATE],
    ["ssm_alpha.weight", WIDTH, 2],
    ["ssm_beta.weight", WIDTH, 2],
    ["ssm_norm.weight", STATE],
    ["ssm_dt.bias", 2],
    ["ssm_a", 2],
    ...squares("attn_gate", "ssm_out"),
  ];
  const layers = (isHybrid ? [deltaNet, attention] : [attention]).flatMap((own, index) =>
    [...common, ...own].map(([name, ...sizes]): Shape => [`blk.${index}.${name}`, ...sizes]),
  );
  const ends = ["token_embd", "output"].map((name): Shape => [`${name}.weight`, WIDTH, VOCABULARY_SIZE]);
  return [...ends, ...norms("output"), ...layers];
}

export function tinyModel(isHybrid: boolean): Buffer {
  const shapes = shapesOf(isHybrid);
  const weights: number[] = [];
  const descriptions = shapes.flatMap(([name, ...sizes]) => {
    const offset = 4 * weights.length;
    // These keep all logits within a few units, so that each token has a probability to compare.
    for (let left = sizes.reduce((a, b) => a * b); left > 0; left--)
      weights.push(sizes.length === 1 ? 1 : Math.sin(weights.length ** 2) / 4);
    while (weights.length % (ALIGNMENT / 4) > 0) weights.push(0);
    return [text(name), uint32(sizes.length), ...sizes.map(uint64), uint32(0), uint64(offset)];
  });
  const all = settings(isHybrid);
  const header = Buffer.concat([
    Buffer.from("GGUF"),
    uint32(3),
    uint64(shapes.length),
    uint64(all.length),
    ...all.flat(),
    ...descriptions,
  ]);
  return Buffer.concat([header, Buffer.alloc(-header.length & (ALIGNMENT - 1)), floats(weights)]);
}
