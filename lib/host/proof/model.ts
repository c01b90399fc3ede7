// A GGUF file with made-up weights, of a Llama with one layer or a hybrid LFM2 with two, which any llama.cpp loads in a moment.

const BYTE_TOKENS = Array.from({length: 256}, (_, byte) => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`);
const TOKENS = ["<unk>", "<s>", "</s>", ...BYTE_TOKENS];
export const VOCABULARY_SIZE = TOKENS.length;
const WIDTH = 32;
const CONVOLUTION = 3;
/** GGUF's numbers for the types of values, and what it aligns tensors to. */
const [UINT32, FLOAT32, STRING, LIST] = [4, 6, 8, 9];
const ALIGNMENT = 32;

const uint32 = (value: number) => Buffer.from(Uint32Array.of(value).buffer);
const uint64 = (value: number) => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const floats = (values: number[]) => Buffer.from(Float32Array.from(values).buffer);
const text = (value: string) => Buffer.concat([uint64(Buffer.byteLength(value)), Buffer.from(value)]);

function settings(isHybrid: boolean): Buffer[][] {
  const name = isHybrid ? "lfm2" : "llama";
  const sizes = {
    block_count: isHybrid ? 2 : 1,
    context_length: 256,
    embedding_length: WIDTH,
    feed_forward_length: WIDTH,
    "attention.head_count": 1,
    ...(isHybrid && {"shortconv.l_cache": CONVOLUTION}),
  };
  // A layer without heads is a recurrent one.
  const heads = [text("lfm2.attention.head_count_kv"), uint32(LIST), uint32(UINT32), uint64(2), uint32(1), uint32(0)];
  return [
    [text("general.architecture"), uint32(STRING), text(name)],
    [text(`${name}.attention.layer_norm_rms_epsilon`), uint32(FLOAT32), floats([1e-5])],
    ...Object.entries(sizes).map(([key, size]) => [text(`${name}.${key}`), uint32(UINT32), uint32(size)]),
    ...(isHybrid ? [heads] : []),
    [text("tokenizer.ggml.model"), uint32(STRING), text("llama")],
    [text("tokenizer.ggml.tokens"), uint32(LIST), uint32(STRING), uint64(TOKENS.length), ...TOKENS.map(text)],
  ];
}

type Shape = [name: string, ...sizes: number[]];

function shapesOf(isHybrid: boolean): Shape[] {
  const layer = (index: number, norms: string[], matrices: string[]) => [
    ...["attn", "ffn", ...norms].map((name): Shape => [`blk.${index}.${name}_norm`, WIDTH]),
    ...["ffn_gate", "ffn_up", "ffn_down", ...matrices].map((name): Shape => [`blk.${index}.${name}`, WIDTH, WIDTH]),
  ];
  const recurrent: Shape[] = [
    ...layer(1, [], ["shortconv.out_proj"]),
    ["blk.1.shortconv.in_proj", WIDTH, 3 * WIDTH],
    ["blk.1.shortconv.conv", CONVOLUTION, WIDTH],
  ];
  return [
    ["token_embd", WIDTH, VOCABULARY_SIZE],
    ["output", WIDTH, VOCABULARY_SIZE],
    [isHybrid ? "token_embd_norm" : "output_norm", WIDTH],
    ...layer(0, isHybrid ? ["attn_q", "attn_k"] : [], ["attn_q", "attn_k", "attn_v", "attn_output"]),
    ...(isHybrid ? recurrent : []),
  ];
}

export function tinyModel(isHybrid: boolean): Buffer {
  const shapes = shapesOf(isHybrid);
  const weights: number[] = [];
  const descriptions = shapes.flatMap(([name, ...sizes]) => {
    const offset = 4 * weights.length;
    // These keep all logits within a few units, so that each token has a probability to compare.
    for (let left = sizes.reduce((a, b) => a * b); left > 0; left--)
      weights.push(sizes.length === 1 ? 1 : Math.sin(weights.length ** 2) / 4);
    return [text(`${name}.weight`), uint32(sizes.length), ...sizes.map(uint64), uint32(0), uint64(offset)];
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
