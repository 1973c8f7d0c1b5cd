"""Decoding videos for a processor, which itself picks the frames."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from ...workers.frames import VIDEO_GRID, VIDEO_PIXELS, frames_in
from ...workers.server import Json, Refused

_CONTAINERS = {"format_whitelist": "mov,matroska,avi"}


@contextmanager
def decoding(
    processor: Any, urls: Sequence[str], forced: Sequence[Sequence[int]] | None
) -> Iterator[list[list[int]]]:
    """Gives the frames that were picked from each video. `forced` takes the place of the processor's choice.

    transformers' own loader needs a file and the system's FFmpeg. PyAV brings its own.
    """
    picked: list[list[int]] = []

    def fetch(_: object, sample_indices_fn: Callable[..., Any] | None = None, **__: Any) -> list[Any]:
        choices: Sequence[Sequence[int] | None] = forced or [None] * len(urls)
        loaded = [_load(url, sample_indices_fn, chosen) for url, chosen in zip(urls, choices, strict=True)]
        picked[:] = [list(metadata.frames_indices) for _, metadata in loaded]
        return list(zip(*loaded, strict=True))

    if not urls:
        yield picked
        return
    if not hasattr(getattr(processor, "video_processor", None), "fetch_videos"):
        raise Refused("This model's processor takes no video. Send some of its frames as images.")
    processor.video_processor.fetch_videos = fetch
    try:
        yield picked
    finally:
        del processor.video_processor.fetch_videos


def _load(url: str, sample: Callable[..., Any] | None, forced: Sequence[int] | None) -> tuple[Any, Any]:
    from transformers.video_utils import VideoMetadata

    try:
        import av
    except ImportError:
        raise Refused("A video needs PyAV in this engine's environment: pip install av.") from None
    data = base64.b64decode(url.partition(",")[2])
    with av.open(io.BytesIO(data), "r", container_options=_CONTAINERS) as container:
        stream = container.streams.video[0]
        total = sum(bool(packet.size) and not packet.is_discard for packet in container.demux(stream))
        fps = float(stream.average_rate or stream.guessed_rate or 1)
        metadata = VideoMetadata(total, fps, stream.width, stream.height, total / fps, "pyav")
    indices = [int(index) for index in forced or (sample(metadata=metadata) if sample else range(total))]
    wanted, last, frames = set(indices), max(indices), {}
    with av.open(io.BytesIO(data), "r", container_options=_CONTAINERS) as container:
        for index, frame in zip(range(last + 1), container.decode(video=0), strict=False):
            if index in wanted:
                frames[index] = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
    metadata.frames_indices = [index for index in indices if index in frames]
    video = np.stack([frames[index] for index in metadata.frames_indices])
    metadata.height, metadata.width = video.shape[1:3]
    return torch.from_numpy(video).permute(0, 3, 1, 2), metadata


def frame_evidence(processor: Any, tensors: Json, picked: list[list[int]]) -> list[Json]:
    values: Any = tensors.get(VIDEO_PIXELS)
    grids: Any = tensors.get(VIDEO_GRID)
    parts: list[tuple[Any, Any]] = [(None, None)] * len(picked)
    if torch.is_tensor(values) and torch.is_tensor(grids) and len(values) == grids.prod(-1).sum():
        parts = list(zip(values.split(grids.prod(-1).tolist()), grids.tolist(), strict=True))
    elif torch.is_tensor(values) and values.ndim == 5:
        parts = [(video, None) for video in values]
    config, found = processor.video_processor.to_dict(), []
    for indices, (tensor, grid) in zip(picked, parts, strict=False):
        frames = [] if tensor is None else frames_in(tensor.float().numpy(), grid, config)
        # A model that reads frames in pairs gets the last one again.
        padding = indices[-1:] * (len(frames) - len(indices)) if grid else []
        size = {"height": frames[0].shape[1], "width": frames[0].shape[2]} if frames else {}
        found.append({"count": len(indices + padding), "indices": indices + padding, **size})
    return found
