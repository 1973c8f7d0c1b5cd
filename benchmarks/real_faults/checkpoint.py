"""SmolVLM-256M's trained weights with tiles of 256 pixels, which make it about five times cheaper."""

import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from examples.small_smolvlm import TILE, shrink
from tests.engines.support import environments
from tests.support.paths import CACHE, ROOT

SMALLEST_TILE = 128
"""For runs of thousands of requests. An image is then not split, and takes four tokens a tile."""


def _cached(name: str, make: Callable[[Path], object]) -> Path:
    path = CACHE / "real-faults" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f"unfinished-{path.name}")
        make(unfinished)
        unfinished.rename(path)
    return path


def folder(tile: int = TILE) -> Path:
    return _cached("smolvlm" if tile == TILE else f"smolvlm-{tile}", partial(shrink, tile=tile))


def gguf(part: str, kind: str = "F32", tile: int = TILE) -> Path:
    """`part` is `model` or `mmproj`. No file's name gives its quantisation away."""

    def write(target: Path) -> None:
        script = ROOT / "examples" / "smolvlm_to_gguf.py"
        subprocess.run(
            [environments.python("gguf"), "-P", script, folder(tile), part, kind, target], check=True
        )

    def quantise(target: Path) -> None:
        program = environments.conda_program("llama-cpp", "llama-quantize")
        subprocess.run([program, gguf(part), target, kind, "1"], check=True, capture_output=True)

    hidden = kind.encode().hex() + ("" if tile == TILE else f"-{tile}")
    return _cached(f"{hidden}/{part}.gguf", quantise if part == "model" and kind != "F32" else write)
