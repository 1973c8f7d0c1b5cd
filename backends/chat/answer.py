"""From a chat completion's events to the updates of a Trace."""

from collections.abc import Sequence

from backends.chat import token_checks
from backends.chat.choices import CallReader, OtherChoices
from backends.chat.events import TextJoiner, storable
from backends.chat.reply import Choice, Json, Reply, UnreadableError, Usage, token_ids, typed
from backends.chat.tokens import TokenReader
from vlmdiff.errors import EngineError
from vlmdiff.inputs.decoding import Decoding, Support
from vlmdiff.schema.steps import Step
from vlmdiff.schema.trace import Delta, Evidence, Provenance, Update, observed
from vlmdiff.sentences import say

AFTER_SAMPLING = say(
    "The server takes them after top-k and temperature, so they cannot be compared. Start it with "
    "--logprobs-mode raw_logprobs (in LMDeploy, with --backend pytorch)."
)
_OVERRUN = 32
"""How many tokens past max_tokens a server may go before it is cut off."""
_LONGEST_REASONING = 65_536
"""Some APIs do not count reasoning towards max_tokens."""
_LONG_TOKEN = 16
"""In characters."""


class AnswerReader:
    shape: type[Reply] = Reply
    """A server with fields of its own has a subclass."""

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
        self.cuts_off = True
        """Whether to end an answer that goes far past max_tokens."""
        self.seen: set[str] = set()
        """The pieces of evidence that the server gave, or whose absence has been explained."""
        self.steps: list[Step] = []
        self.ids_from: Provenance = "engine"
        self.overran = False
        self._listed = False
        """The IDs came in a list of their own, which has no gaps, and not from the logprobs."""
        self._revised = False
        """The IDs and steps are no longer those that were streamed."""
        self._said: list[str] = []
        self._length = self._chunks = 0
        self._reasoned = False
        self.answers_sent = 1
        """The `n` of the request that the server accepted."""
        self._calls, self._others = CallReader(), OtherChoices()
        self._text, self._reasoning = TextJoiner(), TextJoiner()

    def read(self, event: Json) -> list[Update]:
        return self.read_typed(typed(event, self.shape))

    def read_typed(self, reply: Reply) -> list[Update]:
        try:
            return self._read(reply)
        except (TypeError, ValueError):  # such as a token's bytes that are no bytes
            raise UnreadableError(say("it does not have the shape of a chat completion")) from None

    def _read(self, reply: Reply) -> list[Update]:
        updates: list[Update] = []
        if reply.prompt_token_ids or reply.prompt_text:
            updates.append(self._prompt(reply))
        if reply.usage and reply.usage != Usage():
            self.prompt_count = _count(reply.usage.prompt_tokens)
            self.answer_count = _count(reply.usage.completion_tokens)
        if reply.choices and (choice := self._others.first_of(reply.choices, self.decoding.n)) is not None:
            self.began |= self._calls.read(choice.said)
            if choice.finish_reason:
                self.finish_reason = storable(choice.finish_reason)[:40]
                self._finish(choice)
            delta = self.adjusted(self._delta(choice))
            if delta.text or delta.token_ids or delta.reasoning:
                self.began = True
                self.ids += delta.token_ids
                self.steps += delta.steps
                self._measure(delta)
                updates.append(delta)
        return updates

    @property
    def text(self) -> str:
        return "".join(self._said)

    def _measure(self, delta: Delta) -> None:
        """Cut off a server that ignores max_tokens, which may otherwise never stop."""
        self._said.append(delta.text)
        self._length, self._chunks = self._length + len(delta.text) + len(delta.reasoning), self._chunks + 1
        self._reasoned |= bool(delta.reasoning)
        if delta.token_ids and delta.ids_from == "reconstructed":
            self.ids_from = "reconstructed"
        at_least = max(len(self.ids), min(self._chunks, self._length // _LONG_TOKEN))
        allowed = self.decoding.max_tokens + _OVERRUN + _LONGEST_REASONING * self._reasoned
        if self.cuts_off and at_least > allowed and self.finish_reason is None:
            self.cut_short = self.overran = True
            self.finish_reason, self.answer_count = "length", len(self.ids) or None

    def take_ids(self, ids: Sequence[int]) -> None:
        """The server's own list of the answer's IDs, which came after the stream."""
        if len(self.steps) not in (len(ids), len(self._before_the_end(ids))):
            self.steps = []
        elif not token_checks.strips_spaces(self.tokens):  # else they are renamed as their spaces return
            self.steps = list(map(token_checks.renamed, self.steps, ids))
        self.ids, self.ids_from, self._listed, self._revised = list(ids), "engine", True, True

    def _before_the_end(self, ids: Sequence[int]) -> list[int]:
        """An end token has no text, so a stream may have no logprobs for it."""
        vocabulary = self.tokens.vocabulary
        ended = self.finish_reason == "stop" and vocabulary and not vocabulary.end_ids.isdisjoint(ids[-1:])
        return list(ids[:-1] if ended else ids)

    def take_tokens(self, again: "AnswerReader") -> None:
        """The tokens of a second reading of the same answer."""
        self.ids, self.steps, self.tokens = again.ids, again.steps, again.tokens
        self.ids_from, self._listed, self._revised = again.ids_from, again._listed, True

    def adjusted(self, delta: Delta) -> Delta:
        """A subclass overrides this to change what the server sent."""
        return delta

    def held_back(self) -> str:
        return self._text.add("", final=True)

    def _prompt(self, reply: Reply) -> Evidence:
        if reply.prompt_token_ids:
            self.prompt_ids = tuple(reply.prompt_token_ids)
        text = reply.prompt_text
        evidence = observed(prompt=storable(text) if text else None, prompt_token_ids=self.prompt_ids)
        self.seen |= evidence.fields["provenance"].keys()
        return evidence

    def _finish(self, choice: Choice) -> None:
        if self.finish_reason in ("abort", "error"):
            raise EngineError(
                say("The server gave up on the answer ({reason}). Read its log.", reason=self.finish_reason)
            )
        reason = choice.stop_reason
        if isinstance(reason, str) or type(reason) is int:
            self.stop_reason = storable(reason) if isinstance(reason, str) else token_ids([reason])[0]

    def _delta(self, choice: Choice) -> Delta:
        message = choice.said
        thought = message.reasoning_content or message.reasoning
        ids, steps, source = self._tokens(choice)
        return Delta(
            self._text.add(message.text), ids, steps, self._reasoning.add(thought) if thought else "", source
        )

    def _tokens(self, choice: Choice) -> tuple[tuple[int, ...], tuple[Step, ...], Provenance]:
        entries = (choice.logprobs.content if choice.logprobs else None) or []
        source: Provenance = "engine"
        if given := choice.token_ids or choice.output_ids:
            ids, self._listed = tuple(given), True
        else:
            named = [self.tokens.given_id(entry) for entry in entries]
            source = "reconstructed" if None in named else source
            ids = tuple(
                self.tokens.mapped_id(entry) if token is None else token
                for entry, token in zip(entries, named, strict=True)
            )
        return ids, self.tokens.steps(entries, ids) if len(entries) == len(ids) else (), source

    def end(self) -> list[Update]:
        rest = Delta(self.held_back(), reasoning=self._reasoning.add("", final=True))
        self._said.append(rest.text)
        others = self._others.texts()
        self.answer_count = None if others else self.answer_count  # the server counts them all together
        unreliable = self._put_spaces_back() or self._unreliable()
        ending = observed(
            tool_calls=self._calls.calls() or None,
            other_answers=others or None,
            finish_reason=self.finish_reason,
            stop_reason=self.stop_reason,
            prompt_token_count=self.prompt_count or len(self.prompt_ids or ()) or None,
            completion_token_count=self.answer_count,
            pieces=self.tokens.pieces,
            support=self._length_limit() | self._fewer_answers(1 + len(others)),
        )
        self.seen |= {name for name, got in (("token_ids", self.ids), ("logprobs", self.steps)) if got}
        return [rest, ending, *self._revision(), *(withdrawn(name, why) for name, why in unreliable.items())]

    def _revision(self) -> list[Evidence]:
        sources = {"token_ids": self.ids_from, "logprobs": "engine" if self.steps else "unavailable"}
        return [
            Evidence({"token_ids": self.ids, "logprobs": self.steps, "provenance": sources})
        ] * self._revised

    def _put_spaces_back(self) -> dict[str, str]:
        aligned = len(self.steps) in (len(self.ids), len(self._before_the_end(self.ids)))
        if not (self.steps and aligned and token_checks.strips_spaces(self.tokens)):
            return {}
        known = self.ids if self.ids_from == "engine" else None
        if (steps := token_checks.with_spaces(self.steps, known, self.text, self.tokens)) is None:
            why = say("The server names its tokens without their spaces, and the text does not settle which.")
            return {"token_ids": why, "logprobs": why}
        self.ids, self.steps, self._revised = known or [step.id for step in steps], steps, True
        return {}

    @property
    def has_gaps(self) -> bool:
        """Servers leave out the logprobs of tokens that have no text of their own, and of the end token."""
        missing, vocabulary = (self.answer_count or 0) - len(self.ids), self.tokens.vocabulary
        if missing > 1 or self._listed or (self.answer_count and missing <= 0):
            return missing > 1
        ended = vocabulary is not None and not vocabulary.end_ids.isdisjoint(self.ids[-1:])
        if missing == 1 and (ended or self.finish_reason == "length"):
            return True
        return vocabulary is not None and token_checks.leaves_out_text(self.ids, self.text, vocabulary)

    def _unreliable(self) -> dict[str, str]:
        """Evidence to withhold, and why. Replaying tokens with gaps would score a different answer."""
        if self.ids and self.has_gaps:
            why = say(
                "The server reported only {count:,} of its {whole:,} tokens."
                if self.answer_count
                else "The server reported only {count:,} of its tokens.",
                count=len(self.ids),
                whole=self.answer_count,
            )
            return {"token_ids": why, "logprobs": why}
        if self.steps and [step.id for step in self.steps] not in (self.ids, self._before_the_end(self.ids)):
            return {"logprobs": say("The server gave logprobs for only some of its tokens.")}
        if self.tokens.saw_logits:
            return {"logprobs": say("The server returns logits. Start it with --logprobs-mode raw_logprobs.")}
        if self.steps and not self.tokens.saw_uncertainty:
            return {"logprobs": AFTER_SAMPLING}
        return {}

    def _fewer_answers(self, given: int) -> dict[str, Support]:
        note = say("The server gave {given} of the {sent} answers.", given=given, sent=self.answers_sent)
        return {"n": Support(how="unsupported", note=note)} if given < self.answers_sent else {}

    def _length_limit(self) -> dict[str, Support]:
        count, limit = self.answer_count, self.decoding.max_tokens
        if self.overran:
            return {
                "max_tokens": Support(how="unsupported", note=say("The server went on, and was cut off."))
            }
        if count and count > limit + 1:
            return {
                "max_tokens": Support(
                    how="unsupported", note=say("The server went on to {count:,} tokens.", count=count)
                )
            }
        if count and count < limit and self.finish_reason == "length":
            note = say(
                "The server stopped at {count:,} tokens: it has a cap of its own, or its context is full.",
                count=count,
            )
            return {"max_tokens": Support(how="different", note=note)}
        return {}


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 < value < 2**31 else None


def withdrawn(name: str, why: str) -> Evidence:
    return Evidence({name: (), "provenance": {name: "unavailable"}, "withheld": {name: why}})
