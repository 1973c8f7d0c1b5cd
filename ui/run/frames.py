"""The frames that each engine picked from the videos."""

from typing import NamedTuple

from ui.run.pictures import inline
from vlmdiff.inputs.images import Blobs, encode
from vlmdiff.inputs.videos import VideoPart, decoded_frames, evenly_spaced
from vlmdiff.schema.run import Run
from vlmdiff.schema.trace import Frames

_MOST_SHOWN, _SIDE = 16, 120


class FramesView(NamedTuple):
    video: VideoPart
    frames: Frames
    pictures: list[tuple[int, str]]


def frame_views(run: Run, blobs: Blobs) -> dict[str, list[FramesView]]:
    views: dict[str, list[FramesView]] = {result.backend: [] for result in run.results}
    for at, video in enumerate(run.request.conversation.videos()):
        picked = {r.backend: r.frames[at] for r in run.results if at < len(r.frames)}
        shown = {name: _some_of(frames.indices or ()) for name, frames in picked.items()}
        wanted = sorted({index for indices in shown.values() for index in indices})
        decoded = decoded_frames(blobs[video.sha256], set(wanted), _SIDE) if wanted else ()
        pictures = {i: inline(encode(one, "BMP"), _SIDE) for i, one in zip(wanted, decoded, strict=False)}
        for name, frames in picked.items():
            views[name].append(
                FramesView(video, frames, [(i, pictures[i]) for i in shown[name] if i in pictures])
            )
    return views


def _some_of(indices: tuple[int, ...]) -> list[int]:
    return [indices[at] for at in evenly_spaced(len(indices), _MOST_SHOWN)]
