"""Records of each kind, rewritten as the one kind that is parsed: an OpenAI request body."""

import re
from typing import Any

from vlmdiff.batches.cases import ReadingOptions
from vlmdiff.batches.reading.formats.answers import accepted_answers
from vlmdiff.batches.reading.formats.columns import Columns
from vlmdiff.errors import InputError
from vlmdiff.inputs.openai_format import load_json

Record = dict[str, Any]

MARKER, VIDEO_MARKER = "<image>", "<video>"
_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "model": "assistant"}
_BASE64_IMAGE = re.compile(r"(/9j/|iVBOR|UklGR|R0lGO|JVBER)[A-Za-z0-9+/=\s]{40,}")
_QWEN_IMAGE = re.compile(r"<img>(\s?[^<>\s][^<>\n]*)</img>")
_AT_AN_END = re.compile(rf"^\s*{MARKER}|{MARKER}\s*$")
_CONSUMED = {"messages", "conversations", "image", "images", "system", "expected"}
_METADATA = {"id", "custom_id", "width", "height"}


def to_body(record: object, options: ReadingOptions) -> tuple[Record, str | None]:
    """The request, and the first answer that is accepted."""
    body, answers = body_and_answers(record, options)
    return body, next(iter(answers), None)


def body_and_answers(record: object, options: ReadingOptions) -> tuple[Record, tuple[str, ...]]:
    if not isinstance(record, dict):
        raise InputError("It is not a JSON object.")
    if isinstance(record.get("body"), dict):  # a line of OpenAI's Batch API
        record = record["body"] | {"expected": record.get("expected", record["body"].get("expected"))}
    if media := next((key for key in ("audio", "audios") if record.get(key)), None):
        raise InputError(f'It has "{media}". Only text, images and videos can be compared.')
    videos = record.get("videos") or record.get("video") or []
    record = {key: value for key, value in record.items() if key not in ("video", "videos")}
    if record.get("messages") is None and record.get("conversations") is None:
        record = _from_flat(record, options)
    elif not _images(record):
        record = _with_images_named(record)
    messages = _messages(record)
    system = options.system if record.get("system") is None else record["system"]
    if system is not None and not any(message["role"] == "system" for message in messages):
        messages.insert(0, {"role": "system", "content": system})
    answer = messages.pop()["content"] if messages and messages[-1]["role"] == "assistant" else None
    _place_images(messages, _images(record), markers_promised="conversations" in record)
    _place_videos(messages, list(videos) if isinstance(videos, list) else [videos])
    if isinstance(record.get("tools"), str):  # ms-swift and LLaMA-Factory write it as JSON text
        record["tools"] = _tools(record["tools"])
    rest = {key: value for key, value in record.items() if key not in _CONSUMED | _METADATA}
    expected = answer if record.get("expected") is None else record["expected"]
    return rest | {"messages": messages}, accepted_answers(expected)


def _from_flat(record: Record, options: ReadingOptions) -> Record:
    """A table's row, a line of a VQA set, or ms-swift's query, response and history."""
    columns = Columns.of(list(record))
    if not columns.places.keys() & {"prompt", "image"}:
        keys = ", ".join(map(repr, list(record)[:8])) or "nothing"
        raise InputError(f'It needs "messages", "conversations" or "prompt", and has {keys[:200]}.')
    columns.check()
    if problem := columns.problem(list(record.values())):
        raise InputError(problem)
    flat = columns.record(list(record.values()))
    prompt = flat.pop("prompt")
    if prompt is None and options.prompt is None:
        raise InputError("It has no prompt. Fill it in, or give the batch one for such rows.")
    history = record.get("history") or []
    if not isinstance(history, list) or not all(isinstance(t, list) and len(t) == 2 for t in history):
        raise InputError('"history" must be a list of [question, answer] pairs.')
    texts = [*(text for turn in history for text in turn), options.prompt if prompt is None else prompt]
    messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]
    rest = {key: record[key] for key in columns.unused() if key in record and key != "history"}
    if record.get("system") == "":
        flat["system"] = ""
    return rest | flat | {"messages": messages}


def _with_images_named(record: Record) -> Record:
    """Move images under a key such as image_path to `images`, or the case would run without them."""
    beside = {key: value for key, value in record.items() if key not in _CONSUMED | _METADATA}
    columns, cells = Columns.of(list(beside)), list(beside.values())
    if problem := columns.missed_image(cells):
        raise InputError(problem)
    used = {columns.headings[place] for place in columns.places.get("image", ())}
    rest = {key: value for key, value in record.items() if key not in used}
    return rest | {"images": columns.record(cells)["images"]}


def _messages(record: Record) -> list[Record]:
    key = "conversations" if record.get("messages") is None else "messages"
    if not isinstance(record[key], list) or not all(isinstance(turn, dict) for turn in record[key]):
        raise InputError(f'"{key}" must be a list of objects, one for each message.')
    messages = []
    for turn in map(dict, record[key]):
        role, content = turn.pop("from", None), turn.pop("value", None)
        role = str(turn.get("role") or role).lower()
        content = content if turn.get("content") is None else turn["content"]
        messages.append(turn | {"role": _ROLES.get(role, role), "content": content})
    return messages


def _images(record: Record) -> list[Any]:
    images = record.get("images") or record.get("image") or []
    return list(images) if isinstance(images, list) else [images]


def _place_images(messages: list[Record], images: list[Any], markers_promised: bool) -> None:
    """Each marker takes the next image. With no marker at all, they open the first user message."""
    for message in messages:
        text = message["content"]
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
    empty = sum(not _source(parts[i]) for parts, i in placeholders)
    if empty and empty != len(images):
        raise InputError(f"It has {empty} {MARKER} marker(s) and {len(images)} image(s).")
    for parts, i in placeholders:
        parts[i] = _image_part(_source(parts[i]) or images.pop(0))
    first = next((message for message in messages if message["role"] == "user"), None)
    if images and first:
        first["content"] = [*map(_image_part, images), *_as_list(first["content"])]


def _place_videos(messages: list[Record], videos: list[Any]) -> None:
    """As for images, with the marker <video>."""

    def placed(part: Any) -> list[Any]:
        match part:
            case {"type": "video"} if (url := part.get("video") or _source(part)) or videos:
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
        raise InputError(f"It has {given - len(videos)} {VIDEO_MARKER} marker(s) and {given} video(s).")
    if videos and (first := next((message for message in messages if message["role"] == "user"), None)):
        first["content"] = [*map(_video_part, videos), *_as_list(first["content"])]


def _as_list(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


def _video_part(video: object) -> Record:
    if not isinstance(video, str):
        raise InputError("A video must be given as one file's path, or as a data URL.")
    return {"type": "video_url", "video_url": {"url": video}}


def _tools(text: str) -> object:
    tools = load_json(text, '"tools"') if text.strip() else None
    if not isinstance(tools, list):
        return tools
    bare = (isinstance(tool, dict) and "function" not in tool for tool in tools)
    return [
        {"type": "function", "function": t} if is_bare else t for t, is_bare in zip(tools, bare, strict=True)
    ]


def _split(text: str) -> list[Record]:
    pieces = filter(None, re.split(f"({MARKER})", text))
    return [{"type": "image"} if piece == MARKER else {"type": "text", "text": piece} for piece in pieces]


def _is_placeholder(part: object) -> bool:
    """An image part as transformers' chat templates have it."""
    return isinstance(part, dict) and part.get("type") == "image"


def _source(image: Record) -> object:
    return next(filter(None, map(image.get, ("image", "bytes", "path", "url"))), None)


def _image_part(image: object) -> Record:
    url = _source(image) if isinstance(image, dict) else image
    if not isinstance(url, str):
        raise InputError("An image must be given as a path or as base64.")
    url = f"data:;base64,{url}" if _BASE64_IMAGE.fullmatch(url) else url
    return {"type": "image_url", "image_url": {"url": url}}
