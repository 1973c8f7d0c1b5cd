"""InternVL-Chat's image preprocessing, which its model card gives and its code leaves to the caller."""

from typing import Any

import numpy as np
import torch
from PIL import Image

from ....workers.server import Json

IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}


def grid_for(width: int, height: int, side: int, least: int, most: int) -> tuple[int, int]:
    """The columns and rows nearest to the image's shape. Of equal ones, the largest that it half fills."""
    grids = [(across, down) for across in range(1, most + 1) for down in range(1, most // across + 1)]
    grids = sorted((grid for grid in grids if grid[0] * grid[1] >= least), key=lambda grid: grid[0] * grid[1])
    gaps = [abs(width / height - across / down) for across, down in grids]
    first, *equal = (grid for grid, gap in zip(grids, gaps, strict=True) if gap == min(gaps))
    return [first, *(grid for grid in equal if 2 * width * height > side**2 * grid[0] * grid[1])][-1]


def tiles_of(image: Image.Image, config: Json) -> Any:
    side = config.get("force_image_size") or config["vision_config"]["image_size"]
    most = config.get("max_dynamic_patch", 12) if config.get("dynamic_image_size", True) else 1
    across, down = grid_for(*image.size, side, min(config.get("min_dynamic_patch", 1), most), most)
    whole = np.asarray(image.resize((across * side, down * side), Image.Resampling.BICUBIC))
    tiles = list(whole.reshape(down, side, across, side, 3).swapaxes(1, 2).reshape(-1, side, side, 3))
    if config.get("use_thumbnail", True) and len(tiles) > 1:
        tiles.append(np.asarray(image.resize((side, side), Image.Resampling.BICUBIC)))
    mean, deviation = (np.array(IMAGENET[name], np.float32) for name in ("image_mean", "image_std"))
    values = (np.stack(tiles).astype(np.float32) / 255 - mean) / deviation
    return torch.from_numpy(values).permute(0, 3, 1, 2).contiguous()
