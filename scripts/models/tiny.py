"""Writes tiny GGUF models with seeded random weights, for the kinds that have no small real model.

Usage: tiny.py FOLDER   They go into FOLDER/tiny, and all have SmolLM2's tokenizer.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import gguf
import numpy as np
from smollm import add_tokenizer, download, save

WIDTH, HEADS, LAYERS = 64, 2, 2
Shapes = dict[str, tuple[int, ...]]


def dense(*names: str) -> Shapes:
    return {f"{name}.weight": (WIDTH, WIDTH) for name in names}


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


def sliding_window(writer: gguf.GGUFWriter) -> list[Shapes]:
    writer.add_sliding_window(16)
    return [FEED_FORWARD | ATTENTION | HEAD_NORMS | norms("post_attention", "post_ffw")] * LAYERS


def newer(writer: gguf.GGUFWriter) -> list[Shapes]:
    """For an architecture that node-llama-cpp's llama.cpp has and foretoken's lacks. No layer uses the experts."""
    writer.add_expert_count(2)
    writer.add_expert_used_count(1)
    writer.add_expert_feed_forward_length(WIDTH)
    writer.add_interleave_moe_layer_step(LAYERS + 1)
    writer.add_uint32(f"{writer.arch}.moe_latent_size", WIDTH)
    writer.add_sliding_window_pattern([True, False])
    return sliding_window(writer)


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


def weights(name: str, shape: tuple[int, ...]) -> np.ndarray:
    """The same for the same name, and a padded tensor starts like an unpadded one."""
    values = np.random.default_rng(list(name.encode())).standard_normal(shape, dtype=np.float32)
    if name.endswith("norm.weight"):
        return np.ones_like(values)
    if name.endswith("ssm_a"):
        return -0.1 * np.abs(values)
    # A sharp output, so that rounding never decides between two tokens.
    return values * np.float32((8 if name == "output.weight" else 1) / shape[-1] ** 0.5)


def write(
    path: Path,
    source: Path,
    architecture: str,
    layers: Callable[[gguf.GGUFWriter], list[Shapes]],
    edit_tokens: Callable[[list[str]], list[str]] = list,
    split_max_tensors: int = 0,
) -> None:
    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=split_max_tensors)
    writer.add_block_count(LAYERS)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    size = add_tokenizer(writer, source, edit_tokens)
    shapes = {"token_embd.weight": (size, WIDTH), "output.weight": (size, WIDTH)}
    shapes |= norms("token_embd" if architecture == "lfm2" else "output")
    shapes |= {f"blk.{index}.{name}": shape for index, layer in enumerate(layers(writer)) for name, shape in layer.items()}
    for name, shape in shapes.items():
        writer.add_tensor(name, weights(name, shape))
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
    write(folder / "embedding.gguf", tokenizer, "llama", embedder)
    write(folder / "recurrent.gguf", tokenizer, "mamba", recurrent)
    write(folder / "hybrid.gguf", tokenizer, "lfm2", hybrid)
    write(folder / "sliding-window.gguf", tokenizer, "gemma3", sliding_window)
    write(folder / "newer.gguf", tokenizer, "maion-coder", newer)
    write_lora(folder / "lora.gguf")
