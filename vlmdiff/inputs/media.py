"""A file that may be an image or a video."""

from PIL import UnidentifiedImageError

from vlmdiff.inputs import images, videos
from vlmdiff.inputs.images import ImagePart
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.videos import VideoPart

MediaPart = ImagePart | VideoPart


def _video_mime(data: bytes) -> str | None:
    """HEIC and AVIF images are in a video's container, so an image is looked for first."""
    try:
        images.open_image(data).close()
    except UnidentifiedImageError:
        return videos.video_mime(data)
    except Exception:  # a damaged image, which read_image explains
        return None
    return None


def is_video(data: bytes) -> bool:
    return _video_mime(data) is not None


def read_media(data: bytes, name: str, limits: Limits) -> tuple[MediaPart, dict[str, bytes]]:
    named_as_video = name.lower().endswith(videos.SUFFIXES)
    if not (named_as_video or _video_mime(data)):
        return images.read_image(data, name, limits)
    part = videos.read_video(data, name, limits)
    return part, {part.sha256: data}


def mime_of(data: bytes) -> str:
    return _video_mime(data) or images.mime_of(data)


def preview(data: bytes, side: int) -> bytes:
    """A WebP of an image, or of some of a video's frames."""
    if _video_mime(data):
        return images.encode(videos.contact_sheet(data, side), "WEBP", quality=85, method=2)
    return images.preview(data, side)
