"""From a chat completion's events to the updates of a Trace."""

from typing import Any

from backends.chat.events import TextJoiner, UnreadableError, storable
from backends.chat.tokens import TokenReader, token_ids
from vlmdiff.errors import EngineError
from vlmdiff.inputs.decoding import Decoding, Support
from vlmdiff.schema.trace import Delta, Evidence, Provenance, Step, Update, observed

Json = dict[str, Any]
AFTER_SAMPLING = (
    "The server takes them after top-k and temperature, so they cannot be compared. Start it with "
    "--logprobs-mode raw_logprobs (in LMDeploy, with --backend pytorch)."
)


class AnswerReader:
    def __init__(self, decoding: Decoding, tokens: TokenReader) -> None:
        self.decoding, self.tokens = decoding, tokens
        self.finish_reason: str | None = None
        self.stop_reason: int | str | None = None
        self.prompt_ids: tuple[int, ...] | None = None
        self.prompt_count: int | None = None
        self.answer_count: int | None = None
        self.ids: list[int] = []
        self.began = False
        self.cut_short = False
        """Set to end the answer here, before the server does."""
        self.seen: set[str] = set()
        """The pieces of evidence that the server gave."""
        self._step_ids: list[int] = []
        self._text, self._reasoning = TextJoiner(), TextJoiner()

    def read(self, event: Json) -> list[Update]:
        try:
            return self._read(event)
        except UnreadableError:
            raise
        except (TypeError, LookupError, AttributeError, ValueError, OverflowError):
            raise UnreadableError("it does not have the shape of a chat completion") from None

    def _read(self, event: Json) -> list[Update]:
        updates: list[Update] = []
        if event.get("prompt_token_ids") or event.get("prompt_text"):
            updates.append(self._prompt(event))
        if usage := event.get("usage"):
            self.prompt_count = _count(usage.get("prompt_tokens"))
            self.answer_count = _count(usage.get("completion_tokens"))
        if choices := event.get("choices"):
            choice = choices[0]
            if choice.get("finish_reason"):
                self._finish(choice)
            delta = self.adjusted(self._delta(choice))
            if delta.text or delta.token_ids or delta.reasoning:
                self.began = True
                self.ids += delta.token_ids
                self._step_ids += [step.id for step in delta.steps]
                updates.append(delta)
        return updates

    def adjusted(self, delta: Delta) -> Delta:
        """A subclass overrides this to change what the server sent."""
        return delta

    def held_back(self) -> str:
        return self._text.add("", final=True)

    def _prompt(self, event: Json) -> Evidence:
        if event.get("prompt_token_ids"):
            self.prompt_ids = token_ids(event["prompt_token_ids"])
        text = event.get("prompt_text")
        evidence = observed(prompt=storable(text) if text else None, prompt_token_ids=self.prompt_ids)
        self.seen |= evidence.fields["provenance"].keys()
        return evidence

    def _finish(self, choice: Json) -> None:
        self.finish_reason = storable(choice["finish_reason"])[:40]
        if self.finish_reason in ("abort", "error"):
            raise EngineError(f"The server gave up on the answer ({self.finish_reason}). Read its log.")
        reason = choice.get("stop_reason")
        if isinstance(reason, str) or type(reason) is int:
            self.stop_reason = storable(reason) if isinstance(reason, str) else token_ids([reason])[0]

    def _delta(self, choice: Json) -> Delta:
        message = choice.get("delta") or choice.get("message") or {}
        text = message.get("content") or message.get("refusal") or ""
        if isinstance(text, list):
            text = "".join(part["text"] for part in text if part["type"] == "text")
        thought = message.get("reasoning_content") or message.get("reasoning")
        ids, steps, source = self._tokens(choice)
        return Delta(
            self._text.add(text), ids, steps, self._reasoning.add(thought) if thought else "", source
        )

    def _tokens(self, choice: Json) -> tuple[tuple[int, ...], tuple[Step, ...], Provenance]:
        entries = (choice.get("logprobs") or {}).get("content") or ()
        source: Provenance = "engine"
        if given := choice.get("token_ids") or choice.get("output_ids"):
            ids = token_ids(given)
        else:
            named = [self.tokens.given_id(entry) for entry in entries]
            source = "reconstructed" if None in named else source
            ids = tuple(
                self.tokens.mapped_id(entry) if token is None else token
                for entry, token in zip(entries, named, strict=True)
            )
        return ids, tuple(map(self.tokens.step, entries, ids)) if len(entries) == len(ids) else (), source

    def end(self) -> list[Update]:
        rest = Delta(self.held_back(), reasoning=self._reasoning.add("", final=True))
        ending = observed(
            finish_reason=self.finish_reason,
            stop_reason=self.stop_reason,
            prompt_token_count=self.prompt_count or len(self.prompt_ids or ()) or None,
            completion_token_count=self.answer_count,
            pieces=self.tokens.pieces,
            support=self._length_limit(),
        )
        self.seen |= {name for name, got in (("token_ids", self.ids), ("logprobs", self._step_ids)) if got}
        return [rest, ending, *(withdrawn(name, why) for name, why in self._unreliable().items())]

    def _unreliable(self) -> dict[str, str]:
        """Evidence to withhold, and why. Replaying tokens with gaps would score a different answer."""
        if self.ids and (self.answer_count or 0) > len(self.ids) + 1:  # many leave out the end token
            why = f"The server reported only {len(self.ids):,} of its {self.answer_count:,} tokens."
            return {"token_ids": why, "logprobs": why}
        if self._step_ids and self._step_ids != self.ids:
            return {"logprobs": "The server gave logprobs for only some of its tokens."}
        if self.tokens.saw_logits:
            return {"logprobs": "The server returns logits. Start it with --logprobs-mode raw_logprobs."}
        if self._step_ids and not self.tokens.saw_uncertainty:
            return {"logprobs": AFTER_SAMPLING}
        return {}

    def _length_limit(self) -> dict[str, Support]:
        count, limit = self.answer_count, self.decoding.max_tokens
        if count and count > limit + 1:
            return {"max_tokens": Support(how="unsupported", note=f"The server went on to {count:,} tokens.")}
        if count and count < limit and self.finish_reason == "length":
            note = f"The server stopped at {count:,} tokens: it has a cap of its own, or its context is full."
            return {"max_tokens": Support(how="different", note=note)}
        return {}


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 < value < 2**31 else None


def withdrawn(name: str, why: str) -> Evidence:
    return Evidence({name: (), "provenance": {name: "unavailable"}, "withheld": {name: why}})
