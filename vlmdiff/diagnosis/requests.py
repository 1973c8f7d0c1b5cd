"""Control requests: the run's request with one thing changed. These functions block on image work."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from PIL import Image, ImageFilter, ImageStat

from vlmdiff.inputs.conversation import Conversation, Message, Part, TextPart
from vlmdiff.inputs.images import ImagePart, encode, open_image, read_image
from vlmdiff.inputs.limits import Limits
from vlmdiff.schema.job import Job
from vlmdiff.transforms import generated
from vlmdiff.transforms.image_steps import take_steps
from vlmdiff.transforms.overrides import Overrides

PLAIN_TEXT = "Describe the image."
ASKS_FOR_MORE = (" Explain your answer in detail.", " Describe everything that you see.", " Say why.")
_UNLIMITED = Limits(image_megabytes=1e6, image_megapixels=1e6)


def with_parts(request: Job, change: Callable[[Part], Part]) -> Job:
    def changed(message: Message) -> Message:
        parts = tuple(map(change, message.parts))
        as_string = isinstance(message.content, str)
        return message.replace(content=message.replace(content=parts).text if as_string else parts)

    return replace(
        request, conversation=Conversation(messages=tuple(map(changed, request.conversation.messages)))
    )


def with_texts(request: Job, change: Callable[[str], str]) -> Job:
    return with_parts(request, lambda p: TextPart(text=change(p.text)) if isinstance(p, TextPart) else p)


def with_images(request: Job, images: Sequence[ImagePart | bytes]) -> Job:
    """One image for each of the request's."""
    blobs, remaining = dict(request.blobs), iter(images)

    def change(part: Part) -> Part:
        if not isinstance(part, ImagePart):
            return part
        image = next(remaining)
        if isinstance(image, bytes):
            image, kept = read_image(image, "", _UNLIMITED)
            blobs.update(kept)
        return image.replace(detail=part.detail)

    return replace(with_parts(request, change), blobs=blobs)


def png(picture: Image.Image) -> bytes:
    return encode(picture, "PNG", compress_level=1)


def text_only(request: Job) -> Job:
    """Texts that only an image kept apart become one part: servers put separators between text parts."""

    def closed(message: Message) -> Message:
        parts: list[Part] = []
        for earlier, part in zip((None, *message.parts), message.parts, strict=False):
            if isinstance(part, TextPart):
                joins = parts and not isinstance(earlier, TextPart)
                before = parts.pop() if joins else None
                parts.append(TextPart(text=before.text + part.text) if isinstance(before, TextPart) else part)
        return message if isinstance(message.content, str) else message.replace(content=tuple(parts))

    messages = map(closed, request.conversation.messages)
    filled = (
        m if m.content or m.role != "user" else m.replace(content=(TextPart(text="Hi."),)) for m in messages
    )
    return replace(request, conversation=Conversation(messages=tuple(filled)))


def second(request: Job, seed: int) -> Job:
    """A different request on which the same fault should show: other pictures, or else a longer text.

    Flat pictures stay, because they are there to hide faults in the pixels.
    """
    images = list(request.conversation.images())
    if any(not _is_flat(open_image(request.blobs[image.sha256])) for image in images):
        made = [generated.stand_in(request.blobs[image.sha256], seed + n) for n, image in enumerate(images)]
        return with_images(request, made)
    return longer(request, ASKS_FOR_MORE[seed % len(ASKS_FOR_MORE)])


def _is_flat(picture: Image.Image) -> bool:
    return (picture if picture.mode == "RGB" else picture.convert("RGBA")).getcolors(1) is not None


def turned(request: Job, step: str) -> Job:
    """Other pictures with all the detail of the user's own. With no image, a longer text."""
    if any(request.conversation.images()):
        return request.with_overrides(Overrides(images=(step,)))
    return longer(request, ASKS_FOR_MORE[0])


def longer(request: Job, more: str) -> Job:
    """With more words in the last message. Whitespace at its end stays there, since a fault may need it."""

    def extended(text: str) -> str:
        return text.rstrip() + more + text[len(text.rstrip()) :]

    *earlier, last = request.conversation.messages
    if isinstance(last.content, str):
        last = last.replace(content=extended(last.content))
    elif isinstance(final := last.parts[-1], TextPart):
        last = last.replace(content=(*last.parts[:-1], TextPart(text=extended(final.text))))
    else:
        last = last.replace(content=(*last.parts, TextPart(text=more)))
    return replace(request, conversation=Conversation(messages=(*earlier, last)))


def of_size(request: Job, size: tuple[int, int]) -> Job:
    images = enumerate(request.conversation.images())
    return with_images(request, [png(generated.picture(size, n)) for n, _ in images])


def finely_detailed(request: Job) -> Job:
    images = enumerate(request.conversation.images())
    return with_images(request, [png(generated.speckled((i.width, i.height), n)) for n, i in images])


def with_pictures(request: Job, change: Callable[[Image.Image], Image.Image]) -> Job:
    """`change` gets each image upright and in RGB."""
    files = (request.blobs[image.sha256] for image in request.conversation.images())
    made = [png(change(take_steps(open_image(file), ("upright", "rgb"))[0])) for file in files]
    return with_images(request, made)


def two_levels(request: Job) -> Job:
    """The user's pictures in black and white, which no change of channel order, gamma or profile alters."""

    def split(picture: Image.Image) -> Image.Image:
        grey = picture.convert("L")
        (middle,) = ImageStat.Stat(grey).mean
        return grey.point(lambda level: 255 * (level >= middle)).convert("RGB")

    return with_pictures(request, split)


def blurred(request: Job) -> Job:
    """With no fine detail, a picture comes out of every resize filter and compression much the same."""
    return with_pictures(
        request, lambda picture: picture.filter(ImageFilter.GaussianBlur(max(2, max(picture.size) / 100)))
    )


def one_image(request: Job) -> Job:
    images = list(request.conversation.images())
    return with_images(request, images[:1] * len(images))


def with_another_picture(request: Job, at: int) -> Job:
    """Of another size, so that a weak cache does not take it for the first."""
    images = list(request.conversation.images())
    other = generated.picture((images[at].width + 1, images[at].height + 1), at)
    return with_images(request, [*images[:at], png(other), *images[at + 1 :]])


def flat(request: Job) -> Job:
    """Plain white, which no turn, crop or resize alters, and normalisation does."""
    images = request.conversation.images()
    return with_images(request, [png(Image.new("RGB", (i.width, i.height), "white")) for i in images])


def is_plain_png(request: Job, image: ImagePart) -> bool:
    """Whether the file leaves a loader nothing to decide."""
    plain = (image.mime, image.mode, image.orientation) == ("image/png", "RGB", 1)
    return plain and not open_image(request.blobs[image.sha256]).info.keys() - {"dpi"}
