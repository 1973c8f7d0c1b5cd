"""An app's request: what a run can hold of it, and what a worker, a launched server and a visitor may not."""

import math
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from vlmdiff.errors import InputError
from vlmdiff.inputs.conversation import Conversation
from vlmdiff.inputs.decoding import EXTRAS, SETTINGS, Decoding, Support
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.openai_format import ParsedBody, is_data_url, parse_body, printable, write_messages
from vlmdiff.inputs.options import enforce_image_size
from vlmdiff.redaction import without_secrets, without_url_passwords
from vlmdiff.sentences import joined, say

Body = dict[str, Any]

USUAL_TEMPERATURE = 1.0
"""OpenAI's default, for a request that sets none."""
_BOOKKEEPING = {"metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key", "request_id"}
_ASK_FOR_EVIDENCE = {"return_token_ids", "return_tokens_as_token_ids", "return_prompt_text"}
_ALSO_GIVEN_AS = {
    "max_tokens": "max_completion_tokens",
    "json_mode": "response_format",
    "json_schema": "response_format",
}
_MOST_TOP_LOGPROBS = 20
_DEEPEST = 60
_ANY_QUESTION = [{"role": "user", "content": ""}]


def read(body: Body, limits: Limits, max_tokens: int) -> ParsedBody:
    """With the values that a run needs for what the request leaves out."""
    return _with_defaults(parse_body(body, limits), max_tokens)


def _with_defaults(parsed: ParsedBody, max_tokens: int) -> ParsedBody:
    decoding = parsed.decoding
    usual = {"temperature": USUAL_TEMPERATURE, "max_tokens": max_tokens, "seed": secrets.randbelow(2**31)}
    if "temperature" in decoding.model_fields_set and decoding.greedy:
        del usual["seed"]
    left_out = {name: value for name, value in usual.items() if name not in decoding.model_fields_set}
    return replace(parsed, decoding=decoding.replace(**left_out), notes=())


def _unknown(body: Body, parsed: ParsedBody) -> list[str]:
    """The fields that a run does not hold, and that could change the answer."""
    unused = [name for name in parsed.unused if name not in _BOOKKEEPING | _ASK_FOR_EVIDENCE]
    return unused + [name for name in ("extra_body", "samples") if body.get(name)]


def _listed(names: list[str]) -> str:
    return printable(", ".join(name[:60] for name in names[:20]))


def read_for_the_log(body: Body, limits: Limits, max_tokens: int) -> tuple[ParsedBody, str]:
    """As much as can be read, and why the request cannot be compared, if it cannot."""
    try:
        parsed = read(body, limits, max_tokens)
    except InputError as error:
        urls = [part for part in _parts(body) if _url_in(part) and not is_data_url(_url_in(part))]
        why = (
            say("It names an image or a video by its URL, and vlmdiff fetches none.") if urls else str(error)
        )
        return _with_defaults(_readable_part(body, limits), max_tokens), printable(why)
    if unknown := _unknown(body, parsed):
        return parsed, say(
            "It has fields that vlmdiff cannot give every backend: {unknown}.", unknown=_listed(unknown)
        )
    if any(image.original for image in parsed.conversation.images()):
        return parsed, say("The server got its HEIC image, and the other backends would get a PNG.")
    try:
        enforce_image_size(parsed.decoding.mm_processor_kwargs, limits)
    except InputError as error:
        return parsed, str(error)
    return parsed, ""


def _messages(body: Body) -> list[Body]:
    messages = body.get("messages")
    return [one for one in messages if isinstance(one, dict)] if isinstance(messages, list) else []


def _parts(body: Body) -> list[object]:
    return [
        part for one in _messages(body) if isinstance(one.get("content"), list) for part in one["content"]
    ]


def _url_in(part: object) -> str:
    match part:
        case {"image_url": {"url": str(url)} | str(url)} | {"video_url": {"url": str(url)} | str(url)}:
            return url
    return ""


def _readable_part(body: Body, limits: Limits) -> ParsedBody:
    """The messages with their embedded images if those can be read, or else with their text alone."""

    def readable(content: object, images: bool) -> object:
        if not isinstance(content, list):
            return printable(content) if isinstance(content, str) else ""
        return [part if images and is_data_url(_url_in(part)) else _as_text(part) for part in content]

    decoding = Decoding()
    with suppress(InputError):
        decoding = parse_body(body | {"messages": _ANY_QUESTION}, limits).decoding
    for images in (True, False):
        messages = [one | {"content": readable(one.get("content"), images)} for one in _messages(body)]
        with suppress(InputError):
            return replace(parse_body({"messages": messages}, limits), decoding=decoding)
    return ParsedBody(Conversation(messages=()), decoding)


def _as_text(part: object) -> Body:
    match part:
        case {"type": "text", "text": str(text)}:
            return {"type": "text", "text": printable(text)}
    return {"type": "text", "text": "[a part that vlmdiff did not read]"}


def loggable(body: Body, parsed: ParsedBody, comparable: bool) -> Body:
    """For `raw_request`: without the bytes of images, and without keys."""
    known = {"messages", "response_format", *SETTINGS, *EXTRAS}
    shown: Body = _storable(body | {"messages": None} if comparable else body)
    shown |= without_secrets({name: value for name, value in shown.items() if name not in known})
    return shown | {"messages": write_messages(parsed.conversation, None)} if comparable else shown


def _storable(value: Any, name: str = "", depth: int = 0) -> Any:
    match value:
        case dict() | list() if depth > _DEEPEST:
            return "(nested too deeply)"
        case dict():
            return {printable(key): _storable(item, key, depth + 1) for key, item in value.items()}
        case list():
            return [_storable(item, name, depth + 1) for item in value]
        case str() if name == "data" or (name.endswith("url") and is_data_url(value)):
            return printable(value if len(value) < 200 else f"{value[:30]}... ({len(value):,} characters)")
        case str() if name.endswith("url"):  # A signed URL has its key in the query.
            return printable(without_url_passwords(value.partition("?")[0]))
        case str():
            return printable(value)
        case float() if not math.isfinite(value):
            return str(value)
    return value


def check_for_a_launched_server(body: Body, limits: Limits) -> None:
    """vlmdiff starts a server with flags that trust its own requests. An app's do not get that trust."""
    if body.get("chat_template") is not None:
        raise InputError(
            say("A request cannot name a template. Set it on the server, in the backend's options.")
        )
    options = {name: body[name] for name in ("chat_template_kwargs", "mm_processor_kwargs") if body.get(name)}
    enforce_image_size(Decoding.parse(options, say("The request")).mm_processor_kwargs, limits)


def of_a_visitor(body: Body, parsed: ParsedBody) -> Body:
    """The request written anew from what was checked, since a server could read more in the original."""
    if unknown := _unknown(body, parsed):
        raise InputError(
            say("Visitors cannot send {unknown}. Remove it and send again.", unknown=_listed(unknown))
        )
    if body.get("top_logprobs") not in (None, *range(_MOST_TOP_LOGPROBS + 1)):
        raise InputError(
            say(
                "Visitors may ask for up to {most} top_logprobs.",
                most=_MOST_TOP_LOGPROBS,
            )
        )
    # Not every server reads max_completion_tokens.
    dropped = {"max_completion_tokens", "extra_body", "samples", *_BOOKKEEPING}
    kept = {name: value for name, value in body.items() if value is not None and name not in dropped}
    messages = write_messages(parsed.conversation, parsed.blobs)
    return kept | {"messages": messages, "max_tokens": parsed.decoding.max_tokens}


def check_for_a_worker(body: Body, parsed: ParsedBody) -> None:
    """What no worker can do."""
    unknown = _unknown(body, parsed) + [name for name in ("store", *_ASK_FOR_EVIDENCE) if body.get(name)]
    if body.get("logprobs") or body.get("top_logprobs"):
        raise InputError(say("This backend is no server, and returns no logprobs here. They are in the run."))
    if parsed.decoding.tools or parsed.decoding.tool_choice not in ("auto", "none"):
        raise InputError(
            say(
                "This backend is no server, and has no parser that returns tool calls. Leave out tools, or "
                "name a server in model."
            )
        )
    if unknown:
        raise InputError(
            say(
                "This backend cannot honour {unknown}. Leave it out, or name a server.",
                unknown=_listed(unknown),
            )
        )


def check_settings(body: Body, decoding: Decoding, support: Mapping[str, Support]) -> None:
    """What this worker says that it cannot do, and the request asks for."""
    for setting, how in support.items():
        name = "mm_processor_kwargs" if setting == "processor" else setting
        given = any(body.get(field) is not None for field in (name, _ALSO_GIVEN_AS.get(name, name)))
        matters = name in Decoding.model_fields and name != "tool_choice" and not decoding.is_neutral(name)
        if how.how == "unsupported" and given and matters:
            raise InputError(joined([say("This backend cannot honour {name}.", name=name), how.note]))
