"""A backend's answer, written as OpenAI's chat completion or as its chunks."""

import time
from collections.abc import AsyncIterator
from typing import Any

from vlmdiff.errors import EngineError, InputError
from vlmdiff.runs.traffic import Reply
from vlmdiff.schema.run import Result
from vlmdiff.schema.trace import Delta

Json = dict[str, Any]


class Completion:
    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        model = reply.generation.configured.name
        self._head = {"id": f"chatcmpl-{reply.run_id}", "created": int(time.time()), "model": model}

    async def _deltas(self) -> AsyncIterator[Delta]:
        """They end with the answer, before any evidence that takes a second request."""
        generation = self._reply.generation
        while (update := await self._reply.updates.get()) is not None:
            if isinstance(update, Delta):
                yield update
            elif update.fields.get("finish_reason") and generation.decoding and generation.decoding.n == 1:
                return
        if generation.status != "ok":
            raise (InputError if generation.refused else EngineError)(
                generation.error or "The answer was cancelled."
            )

    async def whole(self) -> Json:
        async for _ in self._deltas():
            pass
        result = self._reply.generation.result()
        first = _message(result.text or (None if result.tool_calls else ""), result.reasoning, _calls(result))
        messages = [first, *map(_message, result.other_answers)]
        choices = [
            {"index": at, "message": {"role": "assistant"} | message, "finish_reason": _ending(result, at)}
            for at, message in enumerate(messages)
        ]
        return self._head | {"object": "chat.completion", "choices": choices, "usage": _usage(result)}

    async def chunks(self, with_usage: bool) -> AsyncIterator[Json]:
        head, opening = self._head | {"object": "chat.completion.chunk"}, {"role": "assistant"}
        texts, thoughts = [], []

        def chunk(delta: Json, ending: str | None = None, index: int = 0) -> Json:
            return head | {"choices": [{"index": index, "delta": delta, "finish_reason": ending}]}

        async for delta in self._deltas():
            if delta.text or delta.reasoning:
                texts.append(delta.text)
                thoughts.append(delta.reasoning)
                yield chunk(opening | _message(delta.text, delta.reasoning))
                opening = {}
        result = self._reply.generation.result()
        calls = [call | {"index": at} for at, call in enumerate(_calls(result))]
        rest = _message(_after(texts, result.text), _after(thoughts, result.reasoning), calls)
        yield chunk(opening | rest, _ending(result, 0))
        for at, text in enumerate(result.other_answers, 1):
            yield chunk({"role": "assistant", "content": text}, _ending(result, at), at)
        if with_usage:
            yield head | {"choices": [], "usage": _usage(result)}


def _after(sent: list[str], whole: str) -> str:
    """A worker may give the end of its text only with its last evidence."""
    start = "".join(sent)
    return whole[len(start) :] if whole.startswith(start) else ""


def _message(text: str | None, reasoning: str = "", calls: list[Json] | None = None) -> Json:
    thought = dict.fromkeys(("reasoning", "reasoning_content"), reasoning) if reasoning else {}
    return {"content": text, **thought, **({"tool_calls": calls} if calls else {})}


def _calls(result: Result) -> list[Json]:
    return [
        {"id": call.id or f"call_{at}", "type": "function"}
        | {"function": {"name": call.name, "arguments": call.arguments}}
        for at, call in enumerate(result.tool_calls)
    ]


def _ending(result: Result, index: int) -> str:
    """Only the first answer's is kept."""
    return (not index and result.finish_reason) or "stop"


def _usage(result: Result) -> Json:
    prompt = result.prompt_token_count or len(result.prompt_token_ids or ())
    answer = result.completion_token_count or len(result.token_ids or ())
    return {"prompt_tokens": prompt, "completion_tokens": answer, "total_tokens": prompt + answer}
