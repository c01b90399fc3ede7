"""Writes a hollow hybrid with the cost and the recurrent state of a large Qwen3.5, to time passes, rollbacks and heads on.

Its layers are read and multiplied but add nothing, so each token is a fixed random function of the one before. Its MTP
layer knows that function, but is disturbed by the hidden row that it is given, and so is right about four times in five.

Usage: hybrid.py FILE [SHAPE]
"""

import sys
from pathlib import Path

import gguf
import numpy as np
from smollm import add_tokenizer, download

Q8_0 = gguf.GGMLQuantizationType.Q8_0
BLOCK, BLOCK_BYTES, HEAD, STATE, KEY_HEADS, KERNEL, VOCABULARY = 32, 34, 256, 128, 16, 4, 151_936
# The share of the hidden row in what the MTP layer makes of a token.
DISTURBANCE = 0.09
# Layers, width, feed-forward, query heads, key heads, and value heads of the delta net.
SHAPES = {"2B": (24, 2048, 6144, 8, 2, 16), "9B": (32, 4096, 12288, 16, 4, 32), "27B": (64, 5120, 17408, 24, 4, 48)}

path = Path(sys.argv[1])
layers, width, hidden, heads, key_heads, value_heads = SHAPES[sys.argv[2] if len(sys.argv) > 2 else "2B"]
inner, mixed = STATE * value_heads, STATE * (2 * KEY_HEADS + value_heads)
unfinished = path.with_suffix(".part")
writer = gguf.GGUFWriter(unfinished, "qwen35")
add_tokenizer(writer, download("SmolLM2-135M-Instruct", path.parent), lambda tokens: tokens + [f"<pad{i}>" for i in range(VOCABULARY - len(tokens))])
numbers = {
    "block_count": layers + 1, "nextn_predict_layers": 1, "context_length": 32768, "embedding_length": width, "feed_forward_length": hidden,
    "attention.head_count": heads, "attention.head_count_kv": key_heads, "attention.key_length": HEAD, "attention.value_length": HEAD,
    "ssm.conv_kernel": KERNEL, "ssm.inner_size": inner, "ssm.state_size": STATE, "ssm.time_step_rank": value_heads,
    "ssm.group_count": KEY_HEADS, "full_attention_interval": 4, "rope.dimension_count": 64,
}
for name, number in numbers.items():
    writer.add_uint32(f"qwen35.{name}", number)
writer.add_layer_norm_rms_eps(1e-6)
writer.add_rope_dimension_sections([11, 11, 10, 0])

common = {"attn_norm.weight": (width,), "post_attention_norm.weight": (width,),
          "ffn_gate.weight": (hidden, width), "ffn_up.weight": (hidden, width), "ffn_down.weight": (width, hidden)}
linear = {"attn_qkv.weight": (mixed, width), "attn_gate.weight": (inner, width), "ssm_conv1d.weight": (mixed, KERNEL),
          "ssm_dt.bias": (value_heads,), "ssm_a": (value_heads,), "ssm_alpha.weight": (value_heads, width),
          "ssm_beta.weight": (value_heads, width), "ssm_out.weight": (width, inner), "ssm_norm.weight": (STATE,)}
attending = {"attn_q.weight": (2 * heads * HEAD, width), "attn_k.weight": (key_heads * HEAD, width), "attn_v.weight": (key_heads * HEAD, width),
             "attn_output.weight": (width, heads * HEAD), "attn_q_norm.weight": (HEAD,), "attn_k_norm.weight": (HEAD,)}
mtp = {"nextn.eh_proj.weight": (width, 2 * width), "nextn.enorm.weight": (width,), "nextn.hnorm.weight": (width,)}
tensors = {"token_embd.weight": (VOCABULARY, width), "output.weight": (VOCABULARY, width), "output_norm.weight": (width,)}
for layer in range(layers + 1):
    own = attending | mtp if layer == layers else linear if (layer + 1) % 4 else attending
    tensors |= {f"blk.{layer}.{name}": size for name, size in (common | own).items()}

noise = np.random.default_rng(0).integers(0, 256, (VOCABULARY * width // BLOCK + 7, BLOCK_BYTES), dtype=np.uint8)
is_plain = lambda size: size[-1] == KERNEL or len(size) == 1


def values(name: str, size: tuple[int, ...]) -> np.ndarray:
    if is_plain(size):
        return np.full(size, -0.1 if name.endswith("ssm_a") else 1, np.float32)
    if name.endswith("eh_proj.weight"):
        return gguf.quantize(np.hstack([np.eye(width), DISTURBANCE * np.eye(width)]).astype(np.float32), Q8_0)
    start = 7 if name == "output.weight" else 0
    blocks = noise[start : start + size[0] * size[1] // BLOCK].copy()
    # The output's scale makes the top token about as sure as a trained model's.
    blocks[:, :2] = np.float16([0 if name.startswith("blk.") else 0.003]).view(np.uint8)
    return blocks.reshape(size[0], -1)


for name, size in tensors.items():
    if is_plain(size):
        writer.add_tensor_info(name, size, np.dtype(np.float32), 4 * int(np.prod(size)))
    else:
        row_bytes = size[1] // BLOCK * BLOCK_BYTES
        writer.add_tensor_info(name, (size[0], row_bytes), np.dtype(np.uint8), size[0] * row_bytes, Q8_0)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_ti_data_to_file()
for name, size in tensors.items():
    writer.write_tensor_data(values(name, size))
writer.close()
unfinished.replace(path)
