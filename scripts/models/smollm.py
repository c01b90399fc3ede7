"""Downloads SmolLM2 Instruct models and writes them as GGUF.

Usage: smollm.py FOLDER NAME...   with names like SmolLM2-135M-Instruct-Q8_0.gguf

A name that ends in -Q8_0-fewer.gguf gives the model another tokenizer: one without the last tenth of its merges.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import ml_dtypes  # noqa: F401 (importing it teaches numpy the bfloat16 that the weights are stored in)
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import safe_open
from tqdm import tqdm

SOURCE_FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]


def read_json(path: Path) -> dict:
    return json.loads(path.read_text(encoding="utf-8"))


def add_shape(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def add_tokenizer(writer: gguf.GGUFWriter, source: Path, edit: Callable[[list[str]], list[str]] = list) -> int:
    """Returns the number of tokens."""
    tokenizer = read_json(source / "tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    texts = edit(sorted(ids, key=ids.get))
    known = set(texts)
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in tokenizer["model"]["merges"]]
    ordinary = set(ids) - {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(texts)
    writer.add_token_types([gguf.TokenType.CONTROL if text[0] == "<" and text not in ordinary else gguf.TokenType.NORMAL for text in texts])
    writer.add_token_merges([f"{left} {right}" for left, right in merges if {left, right, left + right} <= known])
    writer.add_unk_token_id(0)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_pad_token_id(2)
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)
    writer.add_chat_template(read_json(source / "tokenizer_config.json")["chat_template"])
    return len(texts)


def add_weights(writer: gguf.GGUFWriter, source: Path, config: dict, quantization: gguf.GGMLQuantizationType) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    with safe_open(source / "model.safetensors", "numpy") as weights:
        for name in tqdm(weights.keys(), desc="Converting", unit="tensor", mininterval=2):
            tensor = weights.get_tensor(name).astype(np.float32)
            if heads := rotated_heads.get(name.split(".")[-2]):
                # llama.cpp rotates adjacent pairs, transformers rotates halves.
                tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            if "embed_tokens" in name:
                tensor = tensor[: config["vocab_size"]]
            stored_as = gguf.GGMLQuantizationType.F32 if tensor.ndim == 1 else quantization
            writer.add_tensor(
                names.get_name(name, try_suffixes=(".weight",)), gguf.quantize(tensor, stored_as), raw_dtype=stored_as
            )


def save(writer: gguf.GGUFWriter, path: Path) -> None:
    """Writes into another folder first, so that an interrupted run leaves no half model behind."""
    with TemporaryDirectory(dir=path.parent) as partial:
        writer.write_header_to_file(Path(partial) / path.name)
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        for part in Path(partial).iterdir():
            part.replace(path.with_name(part.name))


def download(model: str, folder: Path) -> Path:
    return Path(snapshot_download(f"HuggingFaceTB/{model}", allow_patterns=SOURCE_FILES, cache_dir=folder / "sources"))


def convert(path: Path) -> None:
    model, quantization = path.stem.removesuffix("-fewer").rsplit("-", 1)
    source = download(model, path.parent)
    config = read_json(source / "config.json")
    writer = gguf.GGUFWriter(None, "llama")
    writer.add_name("SmolLM2 Instruct")
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if quantization == "F32" else f"MOSTLY_{quantization}"])
    add_shape(writer, config)
    if path.stem.endswith("-fewer"):
        config["vocab_size"] = config["vocab_size"] * 9 // 10
    writer.add_vocab_size(add_tokenizer(writer, source, lambda texts: texts[: config["vocab_size"]]))
    add_weights(writer, source, config, gguf.GGMLQuantizationType[quantization])
    save(writer, path)


if __name__ == "__main__":
    for file_name in sys.argv[2:]:
        print(f"Preparing {file_name}", file=sys.stderr)
        convert(Path(sys.argv[1]) / file_name)
