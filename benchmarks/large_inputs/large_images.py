"""A scan, a photograph, and the toy model with a processor that keeps their resolution."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from tests.support import vocabularies
from tests.support.photos import photo
from tests.support.toy import picture, saved, toy_folder

A4, TWELVE_MEGAPIXELS = (2480, 3508), (4000, 3000)
"""Neither is a whole number of patches, so the processor has to resize both."""


def scan() -> bytes:
    """A page at 300 dpi with text, a coloured figure and a scanner's grain, as JPEG."""
    page = Image.new("RGB", A4, (246, 243, 235))
    pen = ImageDraw.Draw(page)
    for line in range(52):
        pen.text((200, 200 + 60 * line), vocabularies.english(14, line), (30, 30, 45), font_size=42)
    page.paste(picture(side=1200), (200, 200))
    return saved(_grainy(page.filter(ImageFilter.GaussianBlur(0.7)), 2), "JPEG", quality=90)


def photograph() -> bytes:
    """A real photograph, enlarged, with a sensor's grain, as JPEG."""
    enlarged = Image.open(io.BytesIO(photo("motorcycle_left.png"))).convert("RGB").resize(TWELVE_MEGAPIXELS)
    return saved(_grainy(enlarged, 2), "JPEG", quality=92)


def _grainy(image: Image.Image, levels: float) -> Image.Image:
    grain = np.random.default_rng(0).standard_normal((image.height, image.width, 1), np.float32) * levels
    return Image.fromarray((np.asarray(image) + grain).round().clip(0, 255).astype(np.uint8))


def full_size_toy(folder: Path) -> Path:
    """With Qwen2.5-VL's own bound on an image's area. Its vision tower attends within windows only."""
    model = Path(shutil.copytree(toy_folder(), folder / "model"))
    config, processor = (
        json.loads((model / f"{n}.json").read_text()) for n in ("config", "processor_config")
    )
    config["text_config"]["max_position_embeddings"] = 32_768
    config["vision_config"]["fullatt_block_indexes"] = []
    processor["image_processor"]["size"]["longest_edge"] = 12_845_056
    (model / "config.json").write_text(json.dumps(config))
    (model / "processor_config.json").write_text(json.dumps(processor))
    return model


def config_for(model: Path, **image_steps: list[str]) -> str:
    """One real transformers worker. Each keyword is a backend on it, with the steps planted in its images."""
    backends = (
        f'[backends.{name}]\nengine = "transformers"\ndtype = "float32"\ntimeout = 900\n'
        f"overrides.images = {json.dumps(steps)}\n"
        for name, steps in image_steps.items()
    )
    return f"model = {json.dumps(str(model))}\ndiagnosis.seconds = 3600\n{''.join(backends)}"
