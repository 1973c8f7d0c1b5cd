"""Download SmolVLM-256M, and write a copy that a CPU runs about five times as fast.

    python examples/small_smolvlm.py demo/smolvlm

The copy has the trained weights, and reads an image in tiles of 256 pixels in place of 512.
"""

import json
import shutil
import sys
from pathlib import Path

from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TILE, LONGEST_EDGE, TOKENS_FOR_A_TILE = 256, 512, 16
_POSITIONS = "model.vision_model.embeddings.position_embedding.weight"


def shrink(target: Path, tile: int = TILE) -> None:
    """With any other size of tile, an image is not split."""
    source = Path(snapshot_download(MODEL, ignore_patterns=["onnx/*"]))
    shutil.copytree(source, target, dirs_exist_ok=True)
    names = ("config.json", "preprocessor_config.json", "processor_config.json")
    config, images, processor = (json.loads((source / name).read_text("utf-8")) for name in names)
    edge, side = LONGEST_EDGE if tile == TILE else tile, tile // 16
    sizes = {"max_image_size": {"longest_edge": tile}, "size": {"longest_edge": edge}}
    config["vision_config"] |= sizes | {"image_size": tile}
    changed = (config, images | sizes, processor | {"image_seq_len": TOKENS_FOR_A_TILE * tile**2 // TILE**2})
    for name, content in zip(names, changed, strict=True):
        (target / name).write_text(json.dumps(content, indent=1), "utf-8")

    weights = load_file(source / "model.safetensors")
    # The table has 32 by 32 positions. Each new one is the mean of a square of them.
    squares = weights[_POSITIONS].float().view(side, 32 // side, side, 32 // side, -1)
    weights[_POSITIONS] = squares.mean((1, 3)).flatten(0, 1).bfloat16()
    save_file(weights, target / "model.safetensors", {"format": "pt"})


if __name__ == "__main__":
    shrink(Path(sys.argv[1]))
