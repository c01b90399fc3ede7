"""Writes a hybrid model with random weights and a state of real size, to time checkpoints on.

It has the layers of Qwen3.5-0.8B, whose recurrent state is 19 MB, and SmolLM2's tokenizer.

Usage: hybrid.py FILE
"""

import sys
from pathlib import Path

import gguf
from smollm import add_tokenizer, download, save
from tiny import Format, delta_net, weights

LAYERS, INTERVAL, WIDTH, FEED_FORWARD, HEADS = 24, 4, 1024, 3584, 8

path = Path(sys.argv[1])
writer = gguf.GGUFWriter(None, "qwen35")
writer.add_block_count(LAYERS)
writer.add_context_length(8192)
writer.add_embedding_length(WIDTH)
writer.add_feed_forward_length(FEED_FORWARD)
writer.add_head_count(HEADS)
writer.add_layer_norm_rms_eps(1e-5)
size = add_tokenizer(writer, download("SmolLM2-135M-Instruct", path.parent))

linear, attending = delta_net(writer, WIDTH, WIDTH // HEADS, state=128, key_heads=16, value_heads=16, interval=INTERVAL)
wide = {"ffn_gate.weight": (FEED_FORWARD, WIDTH), "ffn_up.weight": (FEED_FORWARD, WIDTH), "ffn_down.weight": (WIDTH, FEED_FORWARD)}
shapes = {"token_embd.weight": (size, WIDTH), "output.weight": (size, WIDTH), "output_norm.weight": (WIDTH,)}
for index in range(LAYERS):
    layer = (linear if (index + 1) % INTERVAL else attending) | wide
    shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
for name, shape in shapes.items():
    kind = Format.Q8_0 if len(shape) > 1 and shape[-1] % 32 == 0 else Format.F32
    writer.add_tensor(name, gguf.quantize(weights(name, shape), kind), raw_dtype=kind)
save(writer, path)
