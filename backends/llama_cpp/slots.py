"""The settings of a finished request, from llama-server's /slots."""

import math
from typing import Any

from backends.chat.refusals import Fields
from vlmdiff.errors import EngineError
from vlmdiff.schema.trace import Evidence, observed
from vlmdiff.sentences import say

_SHOWN = (
    *("temperature", "top_k", "top_p", "min_p", "repeat_penalty"),
    *("presence_penalty", "frequency_penalty", "max_tokens"),
)
_OFF = {
    "dry_multiplier": 0,
    "xtc_probability": 0,
    "mirostat": 0,
    "dynatemp_range": 0,
    "typical_p": 1,
    "top_n_sigma": -1,
    "ignore_eos": False,
}
"""What the server's own flags can add, each with the value that turns it off."""


def settings_used(slots: list[Any], sent: Fields, answer_count: int | None) -> Evidence:
    """A slot does not say whose request it held. So it can confirm what was sent, and never contradict it."""

    def is_ours(slot: dict[str, Any]) -> bool:
        progress, used = slot.get("next_token") or {}, slot.get("params") or {}
        count = (progress[0] if isinstance(progress, list) else progress).get("n_decoded")
        return bool(used and count == answer_count) and all(
            math.isclose(used[name], sent[name], rel_tol=1e-6) for name in _SHOWN if name in sent
        )

    if not (ours := [*filter(is_ours, slots)]):
        raise EngineError(
            say("No slot in /slots has this request's settings: the server is busy, or changed one.")
        )
    used = max(ours, key=lambda slot: slot.get("id_task", 0))["params"]
    settings = {name: round(used[name], 6) for name in _SHOWN}
    settings["repetition_penalty"] = settings.pop("repeat_penalty")
    added = [
        f"{name}={used[name]:g}" for name, off in _OFF.items() if used.get(name, off) != sent.get(name, off)
    ]
    return observed(
        settings=settings,
        notes=(say("The server's flags add {added}.", added=", ".join(added)),) * bool(added),
    )
