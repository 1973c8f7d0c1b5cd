"""Token IDs and logprobs, from the ways in which servers name tokens."""

import functools
import zlib
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import msgspec

from backends.chat.events import UnreadableError
from backends.chat.whole_reply import AS_ID as AS_ID
from backends.chat.whole_reply import Chosen
from vlmdiff.inputs.decoding import TOP_LOGPROBS
from vlmdiff.runtime.backend import Vocabulary
from vlmdiff.schema.trace import LOWEST_LOGPROB, Step

_LARGEST_ID = 2**31 - 1
_ROUNDING = 1e-3
_REPLACEMENT = "\ufffd".encode()
_LOGPROB = itemgetter(1)

Entry = dict[str, Any]
"""An item of `logprobs.content`, or of its `top_logprobs`."""


def token_ids(raw: object) -> tuple[int, ...]:
    if (
        not isinstance(raw, list)
        or set(map(type, raw)) - {int}
        or max(map(abs, raw), default=0) > _LARGEST_ID
    ):
        raise UnreadableError("its token IDs are not a list of whole numbers")
    return tuple(raw)


@functools.lru_cache(2**16)
def _id_in(name: str) -> int | None:
    digits = name.removeprefix(AS_ID)
    return min(int(digits), _LARGEST_ID) if len(digits) < len(name) < 20 and digits.isdecimal() else None


class TokenReader:
    def __init__(self, vocabulary: Vocabulary | None) -> None:
        self.vocabulary = vocabulary
        self.pieces: dict[int, str] = {}
        """The text of tokens that the vocabulary cannot spell."""
        self.saw_logits = self.saw_uncertainty = False
        """Whether any value was above zero, and whether any token was less than certain."""
        self.named: dict[bytes, int] = {}
        """The ID that was looked up for each token that the server named by its text."""

    def given_id(self, entry: Entry) -> int | None:
        """The ID as the server itself gave it: vLLM in the token's name, llama.cpp beside it."""
        if (token := _id_in(entry["token"])) is not None:
            return token
        return token_ids([entry["id"]])[0] if "id" in entry else None

    def steps(self, entries: Sequence[Any], ids: Sequence[int]) -> tuple[Step, ...]:
        """Some SGLang releases give each token of a chunk the first one's rivals. Copies are left out."""
        if entries and isinstance(entries[0], Chosen):
            if len(entries) == 1 or entries[0].top_logprobs != entries[1].top_logprobs:
                return tuple(map(self._usual_step, entries, ids))
            entries = msgspec.to_builtins(entries)
        rows = [entry.get("top_logprobs") for entry in entries[:2]]
        if len(rows) == 2 and rows[0] and rows[0] == rows[1]:
            own = entries[0]["logprob"] in (one["logprob"] for one in rows[0])
            entries = [*entries[:own], *(entry | {"top_logprobs": ()} for entry in entries[own:])]
        return tuple(map(self.step, entries, ids))

    def _usual_step(self, entry: Chosen, chosen: int) -> Step:
        """As `step`, and quicker."""
        top: list[Any] = [(_id_in(rival.token), rival.logprob) for rival in entry.top_logprobs]
        ranked = dict(top)
        plain = len(ranked) == len(top) > 0 and None not in ranked and top[0] == (chosen, entry.logprob)
        if not (plain and self.saw_uncertainty and (self.vocabulary or chosen in self.pieces)):
            return self.step(msgspec.to_builtins(entry), chosen)
        top.sort(key=_LOGPROB, reverse=True)
        return Step(chosen, entry.logprob, tuple(top[:TOP_LOGPROBS]))

    def step(self, entry: Entry, chosen: int) -> Step:
        """Servers put the chosen token first, at its rank, or not among the likeliest at all."""
        logprob = self._logprob(entry)
        ranked, others = {chosen: logprob}, entry.get("top_logprobs") or ()
        for other in others:  # This loop is the app's hottest, so the usual case makes no method call.
            name, value = other["token"], other["logprob"]
            if name != entry["token"] or value != entry["logprob"]:
                if (token := _id_in(name)) is None and (token := self.given_id(other)) is None:
                    token = self.mapped_id(other)
                usual = type(value) is float and LOWEST_LOGPROB <= value <= 0
                ranked.setdefault(token, value if usual else self._logprob(other))
        if self.vocabulary is None and chosen not in self.pieces and (piece := _bytes_of(entry)):
            self.pieces[chosen] = piece.decode(errors="backslashreplace")
        top = sorted(ranked.items(), key=_LOGPROB, reverse=True)[:TOP_LOGPROBS] if others else ()
        self.saw_uncertainty = (
            self.saw_uncertainty or logprob < 0 or (len(top) > 1 and top[1][1] > LOWEST_LOGPROB)
        )
        return Step(chosen, logprob, tuple(top))

    def mapped_id(self, entry: Entry) -> int:
        """A token that is not in the vocabulary gets a negative ID, the same for the same text."""
        piece = _bytes_of(entry)
        if (token := self.named.get(piece)) is None:
            token = self.look_up(self.vocabulary, piece) if self.vocabulary else None
            if token is None:
                token = -1 - zlib.crc32(piece) % _LARGEST_ID
                self.pieces[token] = piece.decode(errors="backslashreplace")
            self.named[piece] = token
        return token

    def look_up(self, vocabulary: Vocabulary, piece: bytes) -> int | None:
        """A server shows any part of a character as U+FFFD or as nothing, so those name no token."""
        return vocabulary.token_id(piece) if piece and _REPLACEMENT not in piece else None

    def _logprob(self, entry: Entry) -> float:
        value = entry["logprob"]
        if value is None or not value >= LOWEST_LOGPROB:  # minus infinity, as null, or NaN
            return LOWEST_LOGPROB
        if value > _ROUNDING:
            self.saw_logits = True
            return 0.0
        return float(value)


def _bytes_of(entry: Entry) -> bytes:
    given = entry.get("bytes")
    return bytes(given) if given and isinstance(given, list) else str.encode(entry["token"], errors="replace")
