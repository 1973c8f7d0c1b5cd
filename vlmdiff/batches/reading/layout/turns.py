"""The turns of each kind of dialogue, as OpenAI's chat messages."""

import json
from typing import Any

from vlmdiff.batches.reading.layout.cells import Record, is_dialogue, unprinted
from vlmdiff.errors import InputError
from vlmdiff.inputs.openai_format import load_json
from vlmdiff.sentences import say

_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
    "developer": "system",
}
_ROLES |= dict.fromkeys(("observation", "tool_response", "function"), "tool")
_CALLS = ("function_call", "tool_call")
_USUAL_KEYS = ("messages", "conversations")
_ANSWER_KEYS = ("completion", "chosen", "rejected")


def dialogue_key(record: Record) -> str | None:
    usual = (key for key in _USUAL_KEYS if record.get(key) not in (None, ""))
    held = (key for key, value in record.items() if key not in _ANSWER_KEYS and is_dialogue(_listed(value)))
    return next(usual, None) or next(held, None)


def _listed(value: object) -> object:
    return unprinted(value) if isinstance(value, str) and value.startswith("[{") else value


def from_responses_api(body: Record) -> Record:
    """A request for OpenAI's /v1/responses, with the keys of one for /v1/chat/completions."""
    renamed = {"instructions": "system", "input": "messages", "max_output_tokens": "max_tokens"}
    body = {renamed.get(key, key): value for key, value in body.items()}
    if isinstance(body["messages"], str):
        body["messages"] = [{"role": "user", "content": body["messages"]}]
    match body.get("text"):
        case {"format": {"type": "json_schema"} as form}:
            body["response_format"] = {"type": "json_schema", "json_schema": form}
        case {"format": form}:
            body["response_format"] = form
    return body


def messages_of(record: Record, key: str) -> list[Record]:
    turns = _listed(record[key])
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise InputError(say('"{key}" must be a list of objects, one for each message.', key=key[:100]))
    messages: list[Record] = []
    unanswered: list[str] = []
    for turn in map(dict, turns):
        role, content, kind = turn.pop("from", None), turn.pop("value", None), turn.pop("type", None)
        role = str(turn.get("role") or role).lower()
        content = content if turn.get("content") is None else turn["content"]
        if kind == "function_call_output":
            turn, role, content = {"tool_call_id": turn.get("call_id")}, "tool", turn.get("output")
        if role in _CALLS or kind == "function_call":
            calls = _calls(turn if kind == "function_call" else content, len(messages))
            unanswered += [call["id"] for call in calls]
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            earlier = messages[-1].get("tool_calls")
            messages[-1]["tool_calls"] = [*(earlier if isinstance(earlier, list) else ()), *calls]
            continue
        content = list(map(_part, content)) if isinstance(content, list) else content
        if isinstance(images := turn.get("images"), list) and isinstance(content, str):  # Ollama's
            content = [
                *({"type": "image", "image": one} for one in images),
                {"type": "text", "text": content},
            ]
            del turn["images"]
        messages.append(turn | {"role": _ROLES.get(role, role), "content": content})
        if messages[-1]["role"] == "tool" and unanswered:
            messages[-1].setdefault("tool_call_id", unanswered.pop(0))
    return messages


def _part(part: Any) -> Any:
    match part:
        case {"type": "input_text" | "output_text", "text": text}:
            return {"type": "text", "text": text}
        case {"type": "input_image", "image_url": str(url)}:
            return {"type": "image_url", "image_url": {"url": url, "detail": part.get("detail")}}
        case {"type": "image", "source": {"data": str(data)}}:  # Anthropic's
            return {"type": "image", "image": f"data:;base64,{data}"}
        case {"image": str()} | {"text": str()} | {"video": str()} if len(part) == 1:  # DashScope's
            return {"type": next(iter(part)), **part}
    return part


def _calls(written: object, place: int) -> list[Record]:
    given = load_json(written, say("A function call")) if isinstance(written, str) else written
    calls: list[Any] = given if isinstance(given, list) else [given]
    if not all(isinstance(call, dict) and "name" in call for call in calls):
        raise InputError(say('A function call must be JSON with "name" and "arguments".'))
    return [
        {
            "id": call.get("call_id") or f"call_{place}_{at}",
            "function": {key: call.get(key) for key in ("name", "arguments")},
        }
        for at, call in enumerate(calls)
    ]


def said_in(message: Record) -> object:
    """A closing message as an expected answer. Its calls are written as those of a reply are."""
    match message:
        case {"content": None | "", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]}:
            return f"{name}({json.dumps(unprinted(arguments), ensure_ascii=False)})"
    return message["content"]


def tools_of(tools: object) -> object:
    """ms-swift and LLaMA-Factory write JSON text. They and the Responses API leave out a level."""
    if isinstance(tools, str):
        tools = load_json(tools, '"tools"') if tools.strip() else None
    if not isinstance(tools, list):
        return tools
    return [
        {"type": "function", "function": {key: value for key, value in tool.items() if key != "type"}}
        if isinstance(tool, dict) and "function" not in tool and "name" in tool
        else tool
        for tool in tools
    ]
