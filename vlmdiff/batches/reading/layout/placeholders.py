"""Putting each image, video, object and box where its placeholder stands."""

import re
from collections.abc import Callable
from typing import Any

from vlmdiff.batches.reading.layout.cells import BASE64_IMAGE, Record, image_source
from vlmdiff.errors import InputError
from vlmdiff.sentences import say

MARKER, VIDEO_MARKER = "<image>", "<video>"
_QWEN_IMAGE = re.compile(r"<img>(\s?[^<>\s][^<>\n]*)</img>")
_AT_AN_END = re.compile(rf"^\s*{MARKER}|{MARKER}\s*$")
_NUMBERED = re.compile(r"(?i)<\|?(?:image|img|图片)[ _-]?=?(\d{1,3})\|?>")
_OTHER_MARKERS = re.compile(
    r"(?i)(?:<img>)?<ImageHere>(?:</img>)?|<\|image\|>|<image_placeholder>|<image></image>"
)
_OBJECTS = {"<ref-object>": "ref", "<bbox>": "bbox"}
_LEFT_OVER = re.compile(r"<ref-object>|<bbox>|^\s*<(?:image|video|audio)>|<(?:image|video|audio)>\s*$")


def _text(part: object) -> str:
    return part["text"] if isinstance(part, dict) and isinstance(part.get("text"), str) else ""


def _rewrite(messages: list[Record], change: Callable[[str], str]) -> None:
    for message in messages:
        if isinstance(content := message["content"], str):
            message["content"] = change(content)
        elif isinstance(content, list):
            message["content"] = [p | {"text": change(p["text"])} if _text(p) else p for p in content]


def _texts(messages: list[Record]) -> list[str]:
    return [_text(part) for message in messages for part in _as_list(message["content"])]


def place_objects(messages: list[Record], objects: object) -> None:
    """As in ms-swift, each <ref-object> and <bbox> takes the next of `objects`."""
    if not isinstance(objects, dict):
        return
    waiting = {
        key: iter(some if isinstance(some := objects.get(key), list) else ()) for key in _OBJECTS.values()
    }

    def take(placeholder: re.Match[str]) -> str:
        if (value := next(waiting[_OBJECTS[placeholder[0]]], None)) is None:
            raise InputError(say("It has more {name} than its objects fill.", name=placeholder[0]))
        if not isinstance(value, list):
            return str(value)
        if not all(re.fullmatch(r"-?\d+(\.\d+)?", str(edge)) for edge in value):
            raise InputError(say("Its box {box} is not a list of numbers.", box=str(value)[:100]))
        return f"[{', '.join(map(str, value))}]"

    _rewrite(messages, lambda text: re.sub("|".join(_OBJECTS), take, text))


def refuse_placeholders(messages: list[Record]) -> None:
    """One that has a closing tag is markup that the prompt asks for."""
    for text in _texts(messages):
        if (left := _LEFT_OVER.search(text)) and left[0].strip().replace("<", "</") not in text:
            raise InputError(
                say("It has the placeholder {name}, and nothing to put in its place.", name=left[0].strip())
            )


def _in_the_order_of_their_markers(messages: list[Record], numbered: dict[int, Any]) -> list[Any]:
    """Every other kind of marker becomes <image>. Images that no numbered marker calls for go first."""
    _rewrite(messages, lambda text: _OTHER_MARKERS.sub(MARKER, text))
    texts = _texts(messages)
    called = [int(number) for text in texts for number in _NUMBERED.findall(text)]
    if not called:
        return list(numbered.values())
    if 0 in called and 0 not in numbered:
        numbered = {number - 1: image for number, image in numbered.items()}
    if (lacking := next((number for number in called if number not in numbered), None)) is not None:
        raise InputError(say("It has a marker for image {lacking}, and no such image.", lacking=lacking))
    uncalled = [image for number, image in numbered.items() if number not in called]
    waiting = iter(uncalled)
    if not any(MARKER in text for text in texts) and (first := _first_question(messages)):
        first["content"] = [
            *({"type": "text", "text": MARKER} for _ in uncalled),
            *_as_list(first["content"]),
        ]
    markers = re.compile(rf"{_NUMBERED.pattern}|{MARKER}")
    found = (number for text in _texts(messages) for number in markers.findall(text))
    ordered = [numbered[int(number)] if number else next(waiting, None) for number in found]
    _rewrite(messages, lambda text: _NUMBERED.sub(MARKER, text))
    return [*filter(None, ordered), *waiting]


def _first_question(messages: list[Record]) -> Record | None:
    return next((message for message in messages if message["role"] == "user"), None)


def place_images(messages: list[Record], numbered: dict[int, Any], markers_promised: bool) -> None:
    """Each marker takes the next image. With no marker at all, they open the first user message."""
    images = _in_the_order_of_their_markers(messages, numbered)
    has_parts = any(map(_is_placeholder, (p for m in messages for p in _as_list(m["content"]))))
    for message in messages:
        text = message["content"]
        if isinstance(text, list) and images and not has_parts:
            message["content"] = [
                one for p in text for one in (_split(p["text"]) if MARKER in _text(p) else [p])
            ]
        # In the middle of a text that has no images, it may be just a word.
        if (
            isinstance(text, str)
            and MARKER in text
            and (images or markers_promised or _AT_AN_END.search(text))
        ):
            message["content"] = _split(text)
        elif isinstance(text, str) and _QWEN_IMAGE.search(text):
            pieces = enumerate(_QWEN_IMAGE.split(text))
            message["content"] = [
                {"type": "image", "image": piece.strip()} if at % 2 else {"type": "text", "text": piece}
                for at, piece in pieces
                if piece
            ]
    lists = [message["content"] for message in messages if isinstance(message["content"], list)]
    placeholders = [(parts, i) for parts in lists for i, part in enumerate(parts) if _is_placeholder(part)]
    empty = sum(not image_source(parts[i]) for parts, i in placeholders)
    if empty and empty != len(images):
        raise InputError(
            say(
                "It has {empty} {marker} marker(s) and {images} image(s).",
                empty=empty,
                marker=MARKER,
                images=len(images),
            )
        )
    for parts, i in placeholders:
        parts[i] = _image_part(image_source(parts[i]) or images.pop(0))
    first = _first_question(messages)
    if images and first:
        first["content"] = [*map(_image_part, images), *_as_list(first["content"])]


def place_videos(messages: list[Record], videos: list[Any]) -> None:
    """As for images, with the marker <video>."""

    def placed(part: Any) -> list[Any]:
        match part:
            case {"type": "video"} if (url := part.get("video") or image_source(part)) or videos:
                return [_video_part(url or videos.pop(0))]
            case {"type": "text", "text": str(text)} if videos and VIDEO_MARKER in text:
                before, _, after = text.partition(VIDEO_MARKER)
                video = _video_part(videos.pop(0))
                rest = placed({"type": "text", "text": after}) if after else []
                return [{"type": "text", "text": before}] * bool(before) + [video, *rest]
        return [part]

    given = len(videos)
    for message in messages:
        content = message["content"]
        if isinstance(content, list) or (videos and isinstance(content, str) and VIDEO_MARKER in content):
            message["content"] = [one for part in _as_list(content) for one in placed(part)]
    if 0 < len(videos) < given:
        raise InputError(
            say(
                "It has {videos} {video_marker} marker(s) and {given} video(s).",
                videos=given - len(videos),
                video_marker=VIDEO_MARKER,
                given=given,
            )
        )
    if videos and (first := _first_question(messages)):
        first["content"] = [*map(_video_part, videos), *_as_list(first["content"])]


def _as_list(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


def _video_part(video: object) -> Record:
    if not isinstance(video, str):
        raise InputError(say("A video must be given as one file's path, or as a data URL."))
    return {"type": "video_url", "video_url": {"url": video}}


def _split(text: str) -> list[Record]:
    pieces = filter(None, re.split(f"({MARKER})", text))
    return [{"type": "image"} if piece == MARKER else {"type": "text", "text": piece} for piece in pieces]


def _is_placeholder(part: object) -> bool:
    """An image part as transformers' chat templates have it."""
    return isinstance(part, dict) and part.get("type") == "image"


def _image_part(image: object) -> Record:
    url = image_source(image)
    if not isinstance(url, str):
        raise InputError(say("An image must be given as a path or as base64."))
    url = f"data:;base64,{url}" if BASE64_IMAGE.fullmatch(url) else url
    return {"type": "image_url", "image_url": {"url": url}}
