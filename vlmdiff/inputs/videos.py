"""Checking an uploaded video without changing its bytes, and looking at its frames."""

import io
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Annotated, Literal

from PIL import Image, ImageDraw
from pydantic import StringConstraints

from vlmdiff.errors import InputError
from vlmdiff.inputs.images import Sha256, digest
from vlmdiff.inputs.limits import Limits
from vlmdiff.sentences import say
from vlmdiff.values import Value

if TYPE_CHECKING:
    from av import VideoStream
    from av.container import InputContainer

SUFFIXES = (".mp4", ".mov", ".m4v", ".webm", ".mkv", ".avi")
_MIMES = {"mov": "video/mp4", "matroska": "video/webm", "avi": "video/avi"}
"""By FFmpeg's name for the container. It reads playlists too, which name other files and addresses."""
_UNDECLARED_PIXELS = 10_000_000
"""A frame may be larger than its file's header says, as in a recorded call, but only up to this."""
_PADDING = 256
"""Pixels that a decoder may add to each side's length."""


class VideoPart(Value):
    """A video in a message. Its bytes are stored separately, under `sha256`."""

    type: Literal["video"] = "video"
    sha256: Sha256
    mime: Annotated[str, StringConstraints(pattern=r"^video/[a-z0-9]+$")]
    name: str = ""
    width: int
    height: int
    frames: int
    fps: float


def _open(data: bytes) -> "InputContainer":
    import av  # slow to import, and rarely needed

    containers = {"format_whitelist": ",".join(_MIMES)}
    first_look = {"max_pixels": str(_UNDECLARED_PIXELS)}  # FFmpeg decodes a few frames as it opens a file
    return av.open(io.BytesIO(data), "r", options=first_look, container_options=containers)


def _cap_frames(stream: "VideoStream") -> int:
    """Has the decoder refuse a frame far larger than the header says. Returns the most pixels allowed."""
    most = max((stream.width + _PADDING) * (stream.height + _PADDING), _UNDECLARED_PIXELS)
    stream.codec_context.options = {"max_pixels": str(most)}
    return most


def _frame_sizes(data: bytes) -> Iterator[tuple[int, int]]:
    """The size at each frame as the decoder finds it, whatever the header says. It decodes only keyframes."""
    with _open(data) as container:
        stream = container.streams.video[0]
        stream.codec_context.skip_frame = "NONKEY"
        most = _cap_frames(stream)
        for packet in container.demux(stream):
            packet.decode()
            if stream.width * stream.height > most:  # H.264 raises no error while it skips frames
                raise ValueError(say("one is {width}x{height}", width=stream.width, height=stream.height))
            yield stream.width, stream.height


def video_mime(data: bytes) -> str | None:
    """None if it is no video."""
    try:
        with _open(data) as container:
            return _MIMES[container.format.name.partition(",")[0]] if container.streams.video else None
    except Exception:  # each demuxer has exception types of its own
        return None


def read_video(data: bytes, name: str, limits: Limits) -> VideoPart:
    label = name or say("The video")
    if not data:
        raise InputError(say("{label} is an empty file.", label=label))
    limits.enforce("image_megabytes", len(data) / 1e6, label, "MB")
    if (mime := video_mime(data)) is None:
        raise InputError(
            say("{label} is not a video, or it is cut short. Use MP4, MOV, WebM, MKV or AVI.", label=label)
        )
    try:
        with _open(data) as container:
            stream = container.streams.video[0]
            fps, size = float(stream.average_rate or stream.guessed_rate or 0), (stream.width, stream.height)
            frames = _count_frames(container)
        _enforce(limits, label, frames, *size)
        for size in _frame_sizes(data):
            _enforce(limits, label, frames, *size)
        width, height = next(decoded_frames(data, {0})).size
    except InputError:
        raise
    except Exception as error:
        why = str(error) or say("it has no frame")
        raise InputError(
            say(
                "{label} is truncated or damaged, or its frames are larger than its header says ({why}). "
                "Save or download it again.",
                label=label,
                why=why,
            )
        ) from None
    return VideoPart(
        sha256=digest(data), mime=mime, name=name, frames=frames, fps=fps, width=width, height=height
    )


def _enforce(limits: Limits, label: str, frames: int, width: int, height: int) -> None:
    area = width * height / 1e6
    limits.enforce("image_megapixels", area, say("A frame of {label}", label=label), say("megapixels"))
    limits.enforce(
        "video_megapixels", area * frames, label, say("megapixels in its {frames:,} frames", frames=frames)
    )


def _count_frames(container: "InputContainer") -> int:
    """Without decoding them. Raises ValueError if the file ends before its header says that it does."""
    stream, frames, stored, end = container.streams.video[0], 0, 0, 0.0
    for packet in container.demux():
        if packet.size and packet.stream.index == stream.index:
            frames, stored = frames + (not packet.is_discard), stored + 1
        if packet.size and packet.pts is not None and packet.time_base:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
    seconds, name = (container.duration or 0) / 1e6, container.format.name
    if name.startswith("mov") and stored < stream.frames:
        raise ValueError(
            say("it has {stored:,} of its {frames:,} frames", stored=stored, frames=stream.frames)
        )
    if name.startswith("matroska") and end < seconds - 1:
        raise ValueError(say("it has {end:.1f} of its {seconds:.1f} seconds", end=end, seconds=seconds))
    return frames


def decoded_frames(data: bytes, indices: Collection[int], side: int | None = None) -> Iterator[Image.Image]:
    """In the video's order, upright, and at most `side` pixels long."""
    last = max(indices)
    with _open(data) as container:
        _cap_frames(container.streams.video[0])
        for index, frame in enumerate(container.decode(video=0)):
            if index in indices:
                scale = min(1, side / max(frame.width, frame.height)) if side else 1
                width, height = (max(2, round(length * scale)) for length in (frame.width, frame.height))
                levels = frame.to_ndarray(width=width, height=height, format="rgb24", interpolation="AREA")
                yield Image.fromarray(levels).rotate(frame.rotation, expand=True)
            if index >= last:
                return


def contact_sheet(data: bytes, side: int) -> Image.Image:
    """Up to nine frames, evenly spaced, in rows of three."""
    with _open(data) as container:
        count = _count_frames(container)
    frames = list(decoded_frames(data, set(evenly_spaced(count, 9)), max(side // 3, 2)))
    width, height = frames[0].size
    sheet = Image.new("RGB", (width * min(len(frames), 3), height * -(-len(frames) // 3)), "white")
    for at, frame in enumerate(frames):
        ImageDraw.Draw(frame).rectangle((0, 0, width - 1, height - 1), outline="grey")
        sheet.paste(frame, (at % 3 * width, at // 3 * height))
    return sheet


def evenly_spaced(total: int, count: int) -> tuple[int, ...]:
    """From the first frame to the last, as vLLM and most other servers pick them."""
    count = min(total, count)
    return tuple(at * (total - 1) // max(count - 1, 1) for at in range(count))
