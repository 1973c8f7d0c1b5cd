"""Where a video's frames lie in a model's tensor."""

from collections.abc import Mapping, Sequence
from typing import Any

from .layouts import Array, pictures

VIDEO_PIXELS, VIDEO_GRID = "pixel_values_videos", "video_grid_thw"


def frames_in(tensor: Array, grid: Sequence[int] | None, config: Mapping[str, Any]) -> list[Array]:
    """One video's frames, with the channels first. There are none in a tensor that is not recognised."""
    companions = {"image_grid_thw": [[[1, *grid[1:]]] * grid[0]]} if grid else {}
    found = pictures([tensor], companions, config)[1]
    return [frame.reshape(3, picture.height, picture.width) for picture in found for frame in picture.view]
