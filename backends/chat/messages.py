"""Changes to a request's messages, in OpenAI's form."""

from typing import Any

Messages = list[dict[str, Any]]


def with_plain_system(messages: Messages) -> Messages:
    """Each list-form system message as a string."""

    def plain(message: dict[str, Any]) -> dict[str, Any]:
        parts = message["content"] if message["role"] == "system" else None
        if not isinstance(parts, list) or any(part["type"] != "text" for part in parts):
            return message
        return message | {"content": "".join(part["text"] for part in parts)}

    return list(map(plain, messages))
