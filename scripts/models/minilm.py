"""Downloads two small BERT models, one for embeddings and one for reranking, and writes them as GGUF.

Usage: minilm.py FOLDER NAME...   with names like all-MiniLM-L6-v2-Q8_0.gguf or ms-marco-MiniLM-L6-v2-F32.gguf
"""

import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from smollm import read_json, save

Format = gguf.GGMLQuantizationType
PUBLISHERS = {"all-MiniLM-L6-v2": "sentence-transformers", "ms-marco-MiniLM-L6-v2": "cross-encoder"}
HEAD = {"pooler.dense": "cls", "classifier": "cls.output"}


def write(path: Path, source: Path, kind: Format) -> None:
    config = read_json(source / "config.json")
    tensors = {name.removeprefix("bert."): values for name, values in load_file(source / "model.safetensors").items()}
    is_ranker = "classifier.weight" in tensors
    writer = gguf.GGUFWriter(None, "bert")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.RANK if is_ranker else gguf.PoolingType.MEAN)

    # llama.cpp marks the start of a word, where WordPiece marks its other pieces.
    words = (source / "vocab.txt").read_text(encoding="utf-8").rstrip("\n").split("\n")
    is_marker = lambda word: word.startswith("[") and word.endswith("]")
    writer.add_tokenizer_model("bert")
    writer.add_token_list([word if is_marker(word) else word[2:] if word.startswith("##") else f"▁{word}" for word in words])
    writer.add_token_types([gguf.TokenType.CONTROL if is_marker(word) else gguf.TokenType.NORMAL for word in words])
    writer.add_token_type_count(config["type_vocab_size"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, values in tensors.items():
        part, suffix = name.rsplit(".", 1)
        new = HEAD.get(part) if part in HEAD else names.get_name(part)
        if new is None or suffix not in ("weight", "bias") or (part in HEAD and not is_ranker):
            continue
        own = kind if values.ndim == 2 and (new.startswith("blk.") or new == "token_embd") else Format.F32
        writer.add_tensor(f"{new}.{suffix}", gguf.quantize(values.astype(np.float32), own), raw_dtype=own)
    save(writer, path)


folder = Path(sys.argv[1])
for file in sys.argv[2:]:
    model, _, precision = file.removesuffix(".gguf").rpartition("-")
    files = ["config.json", "vocab.txt", "model.safetensors"]
    source = snapshot_download(f"{PUBLISHERS[model]}/{model}", allow_patterns=files, local_dir=folder / "sources" / model)
    write(folder / file, Path(source), Format[precision])
