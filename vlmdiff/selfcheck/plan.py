"""The checks of one case, in order, and when each is left out."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial

from vlmdiff.diagnosis import thresholds
from vlmdiff.diagnosis.conditions import caches, lengths, load, prefill, repeats, requests, streams
from vlmdiff.diagnosis.conditions.gaps import limit_for
from vlmdiff.diagnosis.conditions.subject import NotMadeError, Outcome, ShortAnswerError, Subject, steps_of
from vlmdiff.errors import EngineError
from vlmdiff.schema.checks import CheckName
from vlmdiff.schema.run import Result
from vlmdiff.sentences import say

_UNSTEADY = say(
    "The server disagrees with itself on repeats, so no other comparison of logprobs can be read."
)
_TOO_BLUNT = say("A harmless change moves its logprobs so far that a fault would not show.")
_NO_LOAD = say("Load is sent only when it is asked for.")


@dataclass(frozen=True)
class Skipped:
    why: str
    asked: bool = True


class Plan:
    def __init__(self, subject: Subject, first: Result, at_once: int) -> None:
        self._subject, self._first, self._at_once = subject, first, at_once
        self.outcomes: dict[CheckName, Outcome | Skipped] = {}

    async def run(self) -> AsyncIterator[CheckName]:
        """Yields each name before its check begins. Load comes last, so that it disturbs no other."""
        subject, by_logprobs = self._subject, self._by_logprobs
        checks: dict[CheckName, Callable[[], Awaitable[Outcome]]] = {
            "repeats": partial(by_logprobs, repeats.check),
            "stop_strings": self._stop_strings,
            "characters": partial(streams.check_characters, subject),
            "decode": partial(by_logprobs, self._decode),
            "similar_images": partial(by_logprobs, caches.check_similar_images),
            "length": partial(by_logprobs, self._lengths),
            "shared_prefix": partial(by_logprobs, caches.check_shared_prefix),
            "load": partial(by_logprobs, partial(load.check, at_once=self._at_once)),
        }
        for name, check in checks.items():
            if name == "load" and not self._at_once:
                self.outcomes[name] = Skipped(_NO_LOAD, asked=False)
                continue
            yield name
            try:
                self.outcomes[name] = await check()
            except (NotMadeError, EngineError) as error:
                self.outcomes[name] = Skipped(str(error))

    async def _by_logprobs(self, check: Callable[[Subject], Awaitable[Outcome]]) -> Outcome:
        steps_of(self._first)
        steady = self.outcomes.get("repeats")
        if isinstance(steady, Skipped):
            raise NotMadeError(steady.why)
        if steady and steady.fault:
            raise NotMadeError(_UNSTEADY)
        outcome = await check(self._subject)
        if not outcome.fault and limit_for(self._subject.spread) > thresholds.BLUNTEST_LIMIT:
            raise NotMadeError(_TOO_BLUNT)
        return outcome

    async def _stop_strings(self) -> Outcome:
        try:
            return await streams.check_stop_strings(self._subject, self._first)
        except ShortAnswerError:
            plain = replace(self._subject, request=requests.plain(self._subject.request))
            return await streams.check_stop_strings(plain, await plain.fresh())

    async def _decode(self, subject: Subject) -> Outcome:
        try:
            return await prefill.check(subject)
        except ShortAnswerError:
            return await prefill.check(replace(subject, request=requests.plain(subject.request)))

    async def _lengths(self, subject: Subject) -> Outcome:
        """A case that is itself past the length fails the check of decoding too, for that reason alone."""
        short, decode = await subject.own(), self.outcomes["decode"]
        differs = isinstance(decode, Outcome) and decode.fault
        is_own = short.conversation == subject.request.conversation
        answer = self._first if is_own else await subject.fresh(short)
        if differs and (
            is_own or (await prefill.compared(subject, short, answer)).gap.exceeds(subject.spread)
        ):
            raise NotMadeError(say("Decoding and prefilling differ on a short prompt already."))
        outcome = await lengths.check(subject, answer)
        past = outcome.tokens and outcome.tokens[0] < (self._first.prompt_token_count or 0)
        if differs and outcome.fault == "past_a_length" and past:
            self.outcomes["decode"] = Skipped(
                say("The case is past the length at which the server goes wrong.")
            )
        return outcome
