"""Writes tiny GGUF models with seeded random weights, for the kinds that have no small real model.

Usage: tiny.py FOLDER   They go into FOLDER/tiny, and have SmolLM2's tokenizer or a changed one.
"""

import sys
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path

import gguf
import numpy as np
from smollm import add_tokenizer, download, save

WIDTH, HEADS, LAYERS = 64, 2, 2
SPECIAL_TOKENS = 17
# The narrowest rows that every quantized format can hold.
WIDE = 256
Format = gguf.GGMLQuantizationType
FORMATS = [Format[name] for name in "Q8_0 Q4_0 Q5_0 Q4_K Q5_K Q6_K BF16 Q3_K Q5_1 Q2_K IQ4_NL MXFP4 TQ2_0 IQ3_S".split()]
# Attention comes first in a layer, so the experts get the last three of each seven.
EXPERT_FORMATS = [Format[name] for name in "Q8_0 F16 F16 F16 Q4_K Q4_0 Q6_K Q8_0 F16 F16 F16 MXFP4 TQ2_0 F16".split()]
# Where the F16 factors are in a block, for the formats that the gguf package cannot quantize to, and their ratios.
FACTORS = {
    Format.Q2_K: {80: 1, 82: 1.5},
    Format.Q3_K: {108: 1},
    Format.Q4_K: {0: 1, 2: 7.5},
    Format.Q5_K: {0: 1, 2: 15.5},
    Format.Q6_K: {208: 1},
    Format.IQ3_S: {0: 1},
    Format.IQ4_NL: {0: 1},
}
Shapes = dict[str, tuple[int, ...]]


def dense(*names: str, width: int = WIDTH) -> Shapes:
    return {f"{name}.weight": (width, width) for name in names}


def norms(*names: str, width: int = WIDTH) -> Shapes:
    return {f"{name}_norm.weight": (width,) for name in names}


FEED_FORWARD = norms("attn", "ffn") | dense("ffn_gate", "ffn_up", "ffn_down")
ATTENTION = dense("attn_q", "attn_k", "attn_v", "attn_output")
HEAD_NORMS = norms("attn_q", "attn_k", width=WIDTH // HEADS)


def llama(_: gguf.GGUFWriter) -> list[Shapes]:
    return [FEED_FORWARD | ATTENTION] * LAYERS


def embedder(writer: gguf.GGUFWriter) -> list[Shapes]:
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    return llama(writer)


def sliding_window(writer: gguf.GGUFWriter, pattern: int | list[bool] = 2) -> list[Shapes]:
    """One layer has the window and one sees all. An older llama.cpp cannot shift a cache without the second."""
    writer.add_sliding_window(16)
    writer.add_sliding_window_pattern(pattern)
    return [FEED_FORWARD | ATTENTION | HEAD_NORMS | norms("post_attention", "post_ffw")] * LAYERS


def soft_cap(writer: gguf.GGUFWriter) -> list[Shapes]:
    writer.add_sliding_window(16)
    writer.add_attn_logit_softcapping(2.0)
    return [FEED_FORWARD | ATTENTION | norms("post_attention", "post_ffw")] * LAYERS


def wide(layer: Shapes) -> Shapes:
    return {name: tuple(WIDE if size == WIDTH else size for size in shape) for name, shape in layer.items()}


def quantized(writer: gguf.GGUFWriter) -> list[Shapes]:
    return [wide(layer) for layer in llama(writer)]


def experts(writer: gguf.GGUFWriter) -> list[Shapes]:
    count = 5
    writer.add_expert_count(count)
    writer.add_expert_used_count(2)
    writer.add_head_count_kv(1)
    layer = wide(norms("attn", "ffn") | ATTENTION) | {f"attn_{name}.weight": (WIDE // HEADS, WIDE) for name in "kv"}
    layer |= {f"ffn_{name}_exps.weight": (count, WIDE, WIDE) for name in ["gate", "up", "down"]}
    return [layer | {"ffn_gate_inp.weight": (count, WIDE)}] * LAYERS


def delta_net(
    writer: gguf.GGUFWriter,
    width: int = WIDTH,
    head_width: int = WIDTH // HEADS,
    state: int = 16,
    key_heads: int = 2,
    value_heads: int = 4,
    interval: int = 2,
) -> list[Shapes]:
    """Qwen3.5: a layer of gated delta net, then one of gated attention."""
    kernel = 4
    inner, mixed = state * value_heads, state * (2 * key_heads + value_heads)
    writer.add_ssm_conv_kernel(kernel)
    writer.add_ssm_inner_size(inner)
    writer.add_ssm_state_size(state)
    writer.add_ssm_time_step_rank(value_heads)
    writer.add_ssm_group_count(key_heads)
    writer.add_uint32(f"{writer.arch}.full_attention_interval", interval)
    writer.add_rope_dimension_sections([6, 5, 5, 0])
    common = norms("attn", "post_attention", width=width) | dense("ffn_gate", "ffn_up", "ffn_down", width=width)
    linear = {
        "attn_qkv.weight": (mixed, width),
        "attn_gate.weight": (inner, width),
        "ssm_conv1d.weight": (mixed, kernel),
        "ssm_dt.bias": (value_heads,),
        "ssm_a": (value_heads,),
        "ssm_alpha.weight": (value_heads, width),
        "ssm_beta.weight": (value_heads, width),
        "ssm_out.weight": (width, inner),
    }
    gated = dense("attn_q", "attn_k", "attn_v", "attn_output", width=width) | norms("attn_q", "attn_k", width=head_width)
    gated["attn_q.weight"] = (2 * width, width)
    return [common | linear | norms("ssm", width=state), common | gated]


def head_only(writer: gguf.GGUFWriter) -> list[Shapes]:
    """Qwen3.5's head for the token after the next, as it is shipped apart: with the block count of its whole model."""
    attending = delta_net(writer)[-1]
    writer.kv_data[0][f"{writer.arch}.block_count"].value = 7
    writer.add_uint32(f"{writer.arch}.nextn_predict_layers", 1)
    return [{}] * 6 + [attending | {"nextn.eh_proj.weight": (WIDTH, 2 * WIDTH)} | {f"nextn.{part}norm.weight": (WIDTH,) for part in "eh"}]


def newer(writer: gguf.GGUFWriter) -> list[Shapes]:
    """For an architecture that node-llama-cpp's llama.cpp has and foretoken's lacks. No layer uses the experts."""
    writer.add_expert_count(2)
    writer.add_expert_used_count(1)
    writer.add_expert_feed_forward_length(WIDTH)
    writer.add_interleave_moe_layer_step(LAYERS + 1)
    writer.add_uint32(f"{writer.arch}.moe_latent_size", WIDTH)
    return sliding_window(writer, [True, False])


def hybrid(writer: gguf.GGUFWriter) -> list[Shapes]:
    writer.add_head_count_kv([0, HEADS])
    writer.add_shortconv_l_cache(3)
    convolution = {"shortconv.conv.weight": (WIDTH, 3), "shortconv.in_proj.weight": (3 * WIDTH, WIDTH)}
    return [FEED_FORWARD | convolution | dense("shortconv.out_proj"), FEED_FORWARD | ATTENTION | HEAD_NORMS]


def recurrent(writer: gguf.GGUFWriter) -> list[Shapes]:
    inner, state, rank, kernel = 2 * WIDTH, 16, 4, 4
    writer.add_ssm_inner_size(inner)
    writer.add_ssm_state_size(state)
    writer.add_ssm_time_step_rank(rank)
    writer.add_ssm_conv_kernel(kernel)
    layer = {
        "ssm_in.weight": (2 * inner, WIDTH),
        "ssm_conv1d.weight": (inner, kernel),
        "ssm_conv1d.bias": (inner,),
        "ssm_x.weight": (rank + 2 * state, inner),
        "ssm_dt.weight": (inner, rank),
        "ssm_dt.bias": (inner,),
        "ssm_a": (inner, state),
        "ssm_d": (inner,),
        "ssm_out.weight": (WIDTH, inner),
    }
    return [norms("attn") | layer] * LAYERS


def lightning(writer: gguf.GGUFWriter) -> list[Shapes]:
    """MiniMax-01's linear attention, which llama.cpp computes for a whole batch at once."""
    writer.add_expert_count(2)
    writer.add_expert_used_count(1)
    writer.add_residual_scale(1.0)
    writer.add_uint32(f"{writer.arch}.full_attention_interval", 2)
    routed = {f"ffn_{part}_exps.weight": (2, WIDTH, WIDTH) for part in ["gate", "up", "down"]}
    common = norms("attn", "ffn") | routed | {"ffn_gate_inp.weight": (2, WIDTH)}
    linear = {"attn_norm_2.weight": (WIDTH,), "attn_qkv.weight": (3 * WIDTH, WIDTH)} | dense("attn_gate", "attn_output")
    return [common | linear, common | ATTENTION]


def unshareable(writer: gguf.GGUFWriter) -> list[Shapes]:
    """PLaMo-2, on which llama.cpp aborts in a batch of several sequences."""
    inner, state, kernel, steps, head = 2 * WIDTH, 16, 4, 64, WIDTH // HEADS
    writer.add_head_count_kv([0, HEADS])
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_ssm_inner_size(inner)
    writer.add_ssm_state_size(state)
    writer.add_ssm_time_step_rank(HEADS)
    writer.add_ssm_conv_kernel(kernel)
    writer.add_ssm_group_count(0)
    common = norms("attn", "ffn") | dense("ffn_down") | {"ffn_up.weight": (2 * WIDTH, WIDTH)}
    common |= {"post_attention_norm": (WIDTH,), "post_ffw_norm": (WIDTH,)}
    mamba = {
        "ssm_in.weight": (2 * inner, WIDTH),
        "ssm_conv1d.weight": (inner, kernel),
        "ssm_x.weight": (steps + 2 * state, inner),
        "ssm_dt.weight": (HEADS, steps),
        "ssm_out.weight": (WIDTH, inner),
        "ssm_dt_norm": (steps,),
    }
    mamba |= dict.fromkeys(["ssm_dt.bias", "ssm_a", "ssm_d"], (HEADS,)) | dict.fromkeys(["ssm_b_norm", "ssm_c_norm"], (state,))
    attention = {"attn_qkv.weight": (3 * WIDTH, WIDTH)} | {f"attn_{part}_norm.weight": (HEADS, head) for part in "qk"}
    return [common | mamba, common | attention | dense("attn_output")]


def weights(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """The same for the same name, and a padded tensor starts like an unpadded one."""
    values = np.random.default_rng(list(name.encode())).standard_normal(shape, dtype=np.float32)
    if name.endswith("norm.weight"):
        return np.ones_like(values)
    if name.endswith("ssm_a"):
        return -0.1 * np.abs(values)
    # A sharp output, so that rounding never decides between two tokens.
    return values * np.float32((8 if name == "output.weight" else 1) / shape[-1] ** 0.5)


def stored_as(values: np.ndarray, kind: Format) -> np.ndarray:
    """The values in that format, or where the gguf package cannot do that, random blocks of the same spread."""
    if kind not in FACTORS:
        return gguf.quantize(values, kind)
    length, size = gguf.GGML_QUANT_SIZES[kind]
    rng = np.random.default_rng(values.flat[:4].view(np.uint32))
    blocks = rng.integers(0, 256, (values.size // length, size), dtype=np.uint8)

    def scale(factor: float) -> None:
        for at, ratio in FACTORS[kind].items():
            blocks[:, at : at + 2] = np.float16([factor * ratio]).view(np.uint8)

    scale(1)
    scale(values.std() / gguf.dequantize(blocks, kind).std())
    return blocks.reshape(*values.shape[:-1], -1)


def write(
    path: Path,
    source: Path,
    architecture: str,
    layers: Callable[[gguf.GGUFWriter], list[Shapes]],
    edit_tokens: Callable[[list[str]], list[str]] = list,
    split_max_tensors: int = 0,
    formats: Sequence[Format] = (),
    is_decoded: bool = False,
    is_reversed: bool = False,
) -> None:
    """With `formats` the model is wide, and its matrices take them in turn. `is_decoded` stores those as F32.

    `is_reversed` gives the same model with its ordinary tokens in the opposite order.
    """
    width, turns = WIDE if formats else WIDTH, cycle(formats)
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=split_max_tensors)
    writer.add_block_count(LAYERS)
    writer.add_context_length(4096)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    reverse = lambda rows: [*rows[:SPECIAL_TOKENS], *rows[SPECIAL_TOKENS:][::-1]]
    size = add_tokenizer(writer, source, reverse if is_reversed else edit_tokens)
    shapes = {"token_embd.weight": (size, width), "output.weight": (size, width)}
    if architecture == "gemma2":
        del shapes["output.weight"]
    shapes |= norms("token_embd" if architecture == "lfm2" else "output", width=width)
    shapes |= {f"blk.{index}.{name}": shape for index, layer in enumerate(layers(writer)) for name, shape in layer.items()}
    for name, shape in shapes.items():
        values, kind = weights(name, shape), None
        if is_reversed and shape[0] == size:
            values = np.array(reverse(values))
        if formats and len(shape) > 1 and shape[-2] % 8 == 0:
            kind = next(turns) if name.startswith("blk.") else Format.Q8_0
            values = stored_as(values, kind)
            if is_decoded:
                values, kind = gguf.dequantize(values, kind), None
        writer.add_tensor(name, values, raw_dtype=kind)
    save(writer, path)


def write_lora(path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 16.0)
    for part, shape in {"a": (4, WIDTH), "b": (WIDTH, 4)}.items():
        writer.add_tensor(f"blk.0.ffn_down.weight.lora_{part}", weights(part, shape))
    save(writer, path)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) / "tiny"
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = download("SmolLM2-135M-Instruct", folder.parent)
    write(folder / "llama.gguf", tokenizer, "llama", llama)
    write(folder / "split.gguf", tokenizer, "llama", llama, split_max_tensors=12)
    write(folder / "padded.gguf", tokenizer, "llama", llama, lambda tokens: tokens + [f"<pad{i}>" for i in range(128)])
    write(folder / "renamed.gguf", tokenizer, "llama", llama, lambda tokens: [*tokens[:9], "<other>", *tokens[10:]])
    write(folder / "large-vocabulary.gguf", tokenizer, "llama", llama, lambda tokens: tokens + [f"<pad{i}>" for i in range(151_936 - len(tokens))])
    write(folder / "unreadable.gguf", tokenizer, "llama", llama, lambda tokens: [*tokens[:SPECIAL_TOKENS], "Ċ", "a", "aa", *(f"[{i}]" for i in range(300))])
    write(folder / "reversed.gguf", tokenizer, "llama", llama, is_reversed=True)
    write(folder / "embedding.gguf", tokenizer, "llama", embedder)
    write(folder / "recurrent.gguf", tokenizer, "mamba", recurrent)
    write(folder / "hybrid.gguf", tokenizer, "lfm2", hybrid)
    write(folder / "sliding-window.gguf", tokenizer, "gemma3", sliding_window)
    write(folder / "newer.gguf", tokenizer, "maion-coder", newer)
    write(folder / "soft-cap.gguf", tokenizer, "gemma2", soft_cap)
    write(folder / "qwen3.5.gguf", tokenizer, "qwen35", delta_net)
    write(folder / "lightning.gguf", tokenizer, "minimax-01", lightning)
    write(folder / "unshareable.gguf", tokenizer, "plamo2", unshareable)
    write(folder / "head-only.gguf", tokenizer, "qwen35", head_only)
    for name, layers, formats in [("quantized", quantized, FORMATS), ("experts", experts, EXPERT_FORMATS)]:
        write(folder / f"{name}.gguf", tokenizer, "llama", layers, formats=formats)
        write(folder / f"{name}-decoded.gguf", tokenizer, "llama", layers, formats=formats, is_decoded=True)
    write_lora(folder / "lora.gguf")
