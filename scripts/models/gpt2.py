"""Downloads GPT-2 and writes it as GGUF in Q8_0: a draft model with another tokenizer than SmolLM2's.

Usage: gpt2.py FILE
"""

import sys
from pathlib import Path

import gguf
from huggingface_hub import snapshot_download
from safetensors import safe_open
from smollm import read_json, save

path = Path(sys.argv[1])
files = ["config.json", "tokenizer.json", "model.safetensors"]
source = Path(snapshot_download("openai-community/gpt2", allow_patterns=files, cache_dir=path.parent / "sources"))
config, tokenizer = read_json(source / "config.json"), read_json(source / "tokenizer.json")["model"]

writer = gguf.GGUFWriter(None, "gpt2")
writer.add_block_count(config["n_layer"])
writer.add_context_length(config["n_ctx"])
writer.add_embedding_length(config["n_embd"])
writer.add_feed_forward_length(4 * config["n_embd"])
writer.add_head_count(config["n_head"])
writer.add_layer_norm_eps(config["layer_norm_epsilon"])

texts, end = sorted(tokenizer["vocab"], key=tokenizer["vocab"].get), config["eos_token_id"]
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("gpt-2")
writer.add_token_list(texts)
writer.add_token_types([gguf.TokenType.CONTROL if i == end else gguf.TokenType.NORMAL for i in range(len(texts))])
writer.add_token_merges(tokenizer["merges"])
writer.add_bos_token_id(end)
writer.add_eos_token_id(end)

names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
with safe_open(source / "model.safetensors", "numpy") as weights:
    # `attn.bias` is the causal mask.
    for name in (name for name in weights.keys() if not name.endswith(".attn.bias")):
        tensor = weights.get_tensor(name)
        is_matrix = tensor.ndim == 2 and name != "wpe.weight"
        # GPT-2's layers store their matrices the other way round.
        tensor = tensor.T.copy() if is_matrix and name.startswith("h.") else tensor
        kind = gguf.GGMLQuantizationType.Q8_0 if is_matrix else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), gguf.quantize(tensor, kind), raw_dtype=kind)
save(writer, path)
