"""Short videos of the toy's pictures."""

import io
import itertools

import av

from tests.support.toy import COLOURS, PLACES, picture

_CODECS = {"mp4": "libx264", "mov": "libx264", "matroska": "libx264", "webm": "libvpx", "avi": "mpeg4"}


def clip(frames=8, kind="mp4", fps=4, side=112, still=False):
    """No two of the first 60 frames are alike, unless it is `still`."""
    scenes = itertools.cycle(itertools.product(("circle", "square", "triangle"), COLOURS, PLACES))
    data = io.BytesIO()
    with av.open(data, "w", format=kind) as container:
        stream = container.add_stream(_CODECS[kind], fps, width=side, height=side, pix_fmt="yuv420p")
        for shape, colour, place in itertools.islice(scenes, frames):
            drawn = picture("red", "circle", side=side) if still else picture(colour, shape, place, side=side)
            container.mux(stream.encode(av.VideoFrame.from_image(drawn)))
        container.mux(stream.encode())
    return data.getvalue()
