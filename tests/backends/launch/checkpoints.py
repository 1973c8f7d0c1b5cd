"""Model folders with a config and an index, and no weights."""

import json

# Billions of parameters, layers, heads and KV heads, as in Qwen2.5-VL and, for 8B, Qwen3-VL.
SHAPES = {
    "3B": (3.75, 36, 16, 2),
    "8B": (8.77, 36, 32, 8),
    "32B": (33.5, 64, 40, 8),
    "72B": (73.4, 80, 64, 8),
}


def checkpoint(folder, size="3B", bytes_each=2, **config):
    billions, layers, heads, kv_heads = SHAPES.get(size, size)
    text = {"num_hidden_layers": layers, "num_attention_heads": heads, "num_key_value_heads": kv_heads}
    text |= {"hidden_size": 128 * heads, "max_position_embeddings": 128_000}
    config = {"dtype": "bfloat16", "text_config": text, "vision_config": {"num_heads": 16}} | config
    index = {
        "metadata": {"total_size": int(billions * 1e9 * bytes_each)},
        "weight_map": {"w": "1.safetensors"},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return str(folder)
