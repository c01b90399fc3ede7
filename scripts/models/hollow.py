"""Writes hollow models, which cost what trained ones do, to time passes on.

Their layers are read and multiplied but add nothing, so each token is a fixed random function of the one before. Such text
gives drafts from text next to nothing to find.

Usage: hollow.py FILE   with a name among MODELS below
"""

import sys
from pathlib import Path

import gguf
import numpy as np
from smollm import add_tokenizer, download

Format = gguf.GGMLQuantizationType
Shapes = dict[str, tuple[int, ...]]
KERNEL = 4
# The share of the hidden row in what the MTP layer makes of a token. With this, it is right about four times in five.
DISTURBANCE = 0.09


def attention(width: int, queries: int, keys: int) -> Shapes:
    return {"attn_norm.weight": (width,), "attn_q.weight": (queries, width), "attn_k.weight": (keys, width), "attn_v.weight": (keys, width)}


def feed_forward(width: int, hidden: int) -> Shapes:
    return {"ffn_gate.weight": (hidden, width), "ffn_up.weight": (hidden, width), "ffn_down.weight": (width, hidden)}


def hybrid(writer: gguf.GGUFWriter) -> tuple[dict[str, int], list[Shapes]]:
    """A 2B Qwen3.5, with its recurrent state and an MTP layer."""
    layers, width, hidden, heads, key_heads, head, state, state_heads = 24, 2048, 6144, 8, 2, 256, 128, 16
    inner, mixed = state * state_heads, 3 * state * state_heads
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    numbers = {
        "nextn_predict_layers": 1, "embedding_length": width, "feed_forward_length": hidden, "attention.head_count": heads,
        "attention.head_count_kv": key_heads, "attention.key_length": head, "attention.value_length": head,
        "ssm.conv_kernel": KERNEL, "ssm.inner_size": inner, "ssm.state_size": state, "ssm.time_step_rank": state_heads,
        "ssm.group_count": state_heads, "full_attention_interval": 4, "rope.dimension_count": 64,
    }
    common = {"attn_norm.weight": (width,), "post_attention_norm.weight": (width,)} | feed_forward(width, hidden)
    linear = {"attn_qkv.weight": (mixed, width), "attn_gate.weight": (inner, width), "ssm_conv1d.weight": (mixed, KERNEL),
              "ssm_dt.bias": (state_heads,), "ssm_a": (state_heads,), "ssm_alpha.weight": (state_heads, width),
              "ssm_beta.weight": (state_heads, width), "ssm_out.weight": (width, inner), "ssm_norm.weight": (state,)}
    attending = attention(width, 2 * heads * head, key_heads * head)
    attending |= {"attn_output.weight": (width, heads * head), "attn_q_norm.weight": (head,), "attn_k_norm.weight": (head,)}
    mtp = {"nextn.eh_proj.weight": (width, 2 * width), "nextn.enorm.weight": (width,), "nextn.hnorm.weight": (width,)}
    return numbers, [common | (linear if (layer + 1) % 4 else attending) for layer in range(layers)] + [common | attending | mtp]


def llama(width: int, hidden: int, key_heads: int) -> tuple[dict[str, int], Shapes]:
    numbers = {"embedding_length": width, "feed_forward_length": hidden, "attention.head_count": width // 64, "attention.head_count_kv": key_heads}
    return numbers, attention(width, width, 64 * key_heads) | {"attn_output.weight": (width, width), "ffn_norm.weight": (width,)}


def dense(_: gguf.GGUFWriter) -> tuple[dict[str, int], list[Shapes]]:
    """SmolLM2-1.7B."""
    numbers, layer = llama(2048, 8192, 32)
    return numbers, [layer | feed_forward(2048, 8192)] * 24


def experts(_: gguf.GGUFWriter) -> tuple[dict[str, int], list[Shapes]]:
    """1.3B weights, of which a token meets 0.4B. Tokens choose their experts at random, so a batch shares as few as it can."""
    numbers, layer = llama(1024, 512, 8)
    layer |= {name.replace(".", "_exps."): (32, *size) for name, size in feed_forward(1024, 512).items()}
    return numbers | {"expert_count": 32, "expert_used_count": 8}, [layer | {"ffn_gate_inp.weight": (32, 1024)}] * 24


# The architecture, its layers, their format, and the size of the vocabulary.
MODELS = {
    "hollow-hybrid-Q8_0": ("qwen35", hybrid, Format.Q8_0, 151_936),
    "hollow-dense-IQ3_S": ("llama", dense, Format.IQ3_S, 49_152),
    "hollow-experts-Q8_0": ("llama", experts, Format.Q8_0, 49_152),
}

path = Path(sys.argv[1])
architecture, describe, layer_format, vocabulary = MODELS[path.stem]
unfinished = path.with_suffix(".part")
writer = gguf.GGUFWriter(unfinished, architecture)
add_tokenizer(writer, download("SmolLM2-135M-Instruct", path.parent), lambda tokens: tokens + [f"[pad{i}]" for i in range(vocabulary - len(tokens))])
numbers, layers = describe(writer)
for name, number in (numbers | {"block_count": len(layers), "context_length": 32768}).items():
    writer.add_uint32(f"{architecture}.{name}", number)
writer.add_layer_norm_rms_eps(1e-6)

width = numbers["embedding_length"]
tensors = {"token_embd.weight": (vocabulary, width), "output.weight": (vocabulary, width), "output_norm.weight": (width,)}
tensors |= {f"blk.{index}.{name}": size for index, layer in enumerate(layers) for name, size in layer.items()}
rng = np.random.default_rng(0)


def format_of(name: str, size: tuple[int, ...]) -> Format:
    if size[-1] == KERNEL or len(size) == 1 or "gate_inp" in name:
        return Format.F32
    return layer_format if name.startswith("blk.") else Format.Q8_0


def values(name: str, size: tuple[int, ...]) -> np.ndarray:
    if "gate_inp" in name:
        return rng.standard_normal(size, np.float32)
    if format_of(name, size) == Format.F32:
        return np.full(size, -0.1 if name.endswith("ssm_a") else 1, np.float32)
    if name.endswith("eh_proj.weight"):
        return gguf.quantize(np.hstack([np.eye(width), DISTURBANCE * np.eye(width)]).astype(np.float32), Format.Q8_0)
    length, block_bytes = gguf.GGML_QUANT_SIZES[format_of(name, size)]
    blocks = rng.integers(0, 256, (int(np.prod(size)) // length, block_bytes), dtype=np.uint8)
    # The output's scale makes the top token about as sure as a trained model's.
    blocks[:, :2] = np.float16([0 if name.startswith("blk.") else 0.003]).view(np.uint8)
    return blocks


for name, size in tensors.items():
    stored = gguf.quant_shape_to_byte_shape(size, format_of(name, size))
    writer.add_tensor_info(name, stored, np.dtype(np.uint8), int(np.prod(stored)), format_of(name, size))
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_ti_data_to_file()
for name, size in tensors.items():
    writer.write_tensor_data(values(name, size))
writer.close()
unfinished.replace(path)
