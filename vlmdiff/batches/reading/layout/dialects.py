"""Records of each kind, rewritten as the one kind that is parsed: an OpenAI request body."""

from typing import NamedTuple

from vlmdiff.batches.cases import ReadingOptions
from vlmdiff.batches.reading.layout import flat, names, placeholders, turns
from vlmdiff.batches.reading.layout.answers import accepted_answers
from vlmdiff.batches.reading.layout.cells import Record, TableRow, unprinted
from vlmdiff.batches.reading.layout.columns import Roles, Survey
from vlmdiff.errors import InputError
from vlmdiff.sentences import say

ALSO_READ = {"video", "videos", "history", "objects", "system"}
_METADATA = {"width", "height"}


class Rewritten(NamedTuple):
    body: Record
    accepted: tuple[str, ...]
    others: Record
    """The cells that have no role. Those of a JSON record are in `body` too, since they may be settings."""


def opened(record: object) -> object:
    """The request in a line of OpenAI's Batch API, with what stands beside it."""
    if not isinstance(record, dict):
        return record
    is_responses = "model" in record or "instructions" in record
    if isinstance(body := record.get("body"), dict):
        beside = {key: value for key, value in record.items() if key not in ("body", "method", "url")}
        record, is_responses = body | beside, True
    if not isinstance(record, TableRow) and "expected" not in names.by_name(record):
        record = record | _nested_answer(record)
    is_responses = is_responses and "input" in record and "messages" not in record
    return turns.from_responses_api(record) if is_responses and not isinstance(record, TableRow) else record


def _nested_answer(record: Record) -> Record:
    """Such as verl's reward_model.ground_truth. Only the names that can mean nothing else count."""
    inner = (item for cell in record.values() if isinstance(cell, dict) for item in cell.items())
    found = [{key: value} for key, value in inner if names.plain(key) in ("groundtruth", "answer", "answers")]
    return found[0] if found else {}


def roles_of(record: Record, survey: Survey) -> Roles:
    key = turns.dialogue_key(record)
    cells = {name: cell for name, cell in record.items() if name not in (key, "video", "videos", "tools")}
    return survey.roles(cells, has_messages=key is not None) | ({"messages": [key]} if key else {})


def rewritten(record: object, survey: Survey, options: ReadingOptions) -> Rewritten:
    if not isinstance(record, dict):
        raise InputError(say("It is not a JSON object."))
    if media := next((key for key in ("audio", "audios") if record.get(key)), None):
        raise InputError(say('It has "{media}". Only text, images and videos can be compared.', media=media))
    key = turns.dialogue_key(record)
    roles = roles_of(record, survey)
    flat.check_readable(record, roles | {"video": ["video"]})
    images = flat.numbered_images(record, roles, survey)
    if key is None:
        messages, expected = flat.conversation_of(record, roles, survey, images, options.prompt)
        messages += [{"role": "assistant", "content": expected}] * isinstance(expected, str)
    else:
        messages, expected = turns.messages_of(record, key), flat.cell_of(record, roles, "expected")
    placeholders.place_objects(messages, unprinted(record.get("objects")))
    closing = [messages.pop()] if messages and messages[-1]["role"] == "assistant" else []
    # Beside a dialogue that has its own answer, only a key that says so replaces it.
    if closing and (key is None or not (record.get("expected") is not None or "expected" in survey.mapped)):
        placeholders.refuse_placeholders(closing if key else [])
        expected = turns.said_in(closing[0])
    system = _system(record, roles, options)
    if system is not None and not any(message["role"] == "system" for message in messages):
        messages.insert(0, {"role": "system", "content": system})
    placeholders.place_images(messages, images, markers_promised=key == "conversations")
    videos = record.get("videos") or record.get("video") or []
    placeholders.place_videos(messages, list(videos) if isinstance(videos, list) else [videos])
    placeholders.refuse_placeholders(messages)
    used = {key, *ALSO_READ, *(column for role, some in roles.items() if role != "other" for column in some)}
    others = {name: cell for name, cell in record.items() if name not in used}
    ignored = others.keys() if isinstance(record, TableRow) else {*_METADATA, *roles.get("other", ())}
    settings = {name: cell for name, cell in others.items() if name not in ignored}
    if "tools" in settings:
        settings["tools"] = turns.tools_of(settings["tools"])
    return Rewritten(settings | {"messages": messages}, accepted_answers(expected), others)


def _system(record: Record, roles: Roles, options: ReadingOptions) -> object:
    """In JSON an empty system message is one. In a table, an empty cell is none."""
    own = record.get("system") if "system" not in roles else flat.cell_of(record, roles, "system")
    if record.get("system") == "" and own in (None, ""):
        own = None if isinstance(record, TableRow) else ""
    return options.system if own is None else own
