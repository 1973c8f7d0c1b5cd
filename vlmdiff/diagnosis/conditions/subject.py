"""The server under test, and what a check says of it."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from vlmdiff.diagnosis.conditions import requests
from vlmdiff.diagnosis.conditions.gaps import Gap, Steps, between_all
from vlmdiff.schema.checks import CheckStatus
from vlmdiff.schema.job import Job
from vlmdiff.schema.run import Result
from vlmdiff.sentences import say
from vlmdiff.transforms.overrides import Overrides

Ask = Callable[[Job], Awaitable[Result]]
"""It raises EngineError when the server fails or refuses."""
Kind = Literal[
    "varies",
    "under_load",
    "warm_prefix",
    "stale_image",
    "while_decoding",
    "past_a_length",
    "cuts_long_prompts",
    "leaks_stop",
    "stream_breaks_characters",
    "stream_differs",
]
TRIALS = 3
"""A comparison that is past its limit is made up to this many times in all, each with a new nudge."""
_PAST_CACHES = Overrides(bypass_caches=("prefix", "image"))
_NO_LOGPROBS = say("The server gives no logprobs, and a text alone can change by rounding.")
_EMPTY = say("The server gave an empty answer, which has no logprobs to compare.")


class NotMadeError(Exception):
    """A check cannot be made on this server. The message says why."""


class ShortAnswerError(NotMadeError):
    """The check may yet be made with another request."""


@dataclass(frozen=True)
class Outcome:
    status: CheckStatus
    fault: Kind | None = None
    gap: Gap | None = None
    spread: float = 0
    wrong: int = 0
    answers: int = 0
    at_once: int = 0
    """The load under which it was found."""
    tokens: tuple[int, int] | None = None
    """Prompt lengths: the longest that was right, and the shortest that was wrong or else the same."""
    places: Sequence[int] = ()
    """The positions in the answer at which it was found, if not all were compared."""


class Trial(NamedTuple):
    gap: Gap
    control: Steps
    """The answer without the condition."""
    places: Sequence[int] = ()
    """The positions in it that were compared, if not all were."""


@dataclass
class Subject:
    ask: Ask
    request: Job
    spread: float = 0
    """The gap that a harmless change to the request makes. Until it is measured, the least limit holds."""
    is_server: bool = True
    strips_start: bool | None = None
    """Whether the start of an answer must be sent without its leading space. None until that is known."""
    filler_words: int = 0
    """How many the own request is known to have room for."""
    chance: random.Random = field(default_factory=random.Random)

    async def own(self, words: int = 0) -> Job:
        job = await asyncio.to_thread(requests.own, words)
        return replace(job, decoding=self.request.decoding.replace(max_tokens=job.decoding.max_tokens))

    async def nudged(self, job: Job | None = None) -> Job:
        return await asyncio.to_thread(requests.nudged, job or self.request, self.chance.getrandbits(32))

    async def cold(self, job: Job) -> Result:
        """Past the caches, on a server that has a way."""
        return await self.ask(job.with_overrides(_PAST_CACHES))

    async def fresh(self, job: Job | None = None) -> Result:
        """With an image that no cache holds, on any server."""
        return await self.cold(await self.nudged(job))

    def judged(self, gaps: Sequence[Gap], fault: Kind) -> Outcome:
        """One answer past the limit is never a fault, and never a pass."""
        wrong = sum(one.exceeds(self.spread) for one in gaps)
        worst = max(gaps, key=lambda one: one.mean / one.limit(self.spread))
        odd = [one for one in gaps if one.unexplained]
        if odd and not wrong:
            return Outcome("unsure", None, odd[0], self.spread, 0, len(gaps))
        status: CheckStatus = "failed" if wrong > 1 else "unsure" if wrong else "passed"
        return Outcome(status, fault if wrong > 1 else None, worst, self.spread, wrong, len(gaps))

    async def tried(self, trial: Callable[[], Awaitable[Trial]], fault: Kind) -> Outcome:
        """Make a comparison once, and again if it is past the limit.

        Its request may round more coarsely than the subject's, so the controls give a spread of their own.
        """
        trials = [await trial()]
        if not trials[0].gap.exceeds(self.spread):
            return self.judged([trials[0].gap], fault)
        while len(trials) < TRIALS:
            trials.append(await trial())
            controls = between_all([one.control for one in trials], trials[0].places)
            wider = replace(self, spread=max(self.spread, min(one.mean for one in controls)))
            if (outcome := wider.judged([one.gap for one in trials], fault)).fault:
                return replace(outcome, places=trials[0].places)
        return outcome


def steps_of(answer: Result) -> Steps:
    if not (answer.logprobs or answer.text or answer.reasoning or answer.tool_calls):
        raise NotMadeError(_EMPTY)
    if not answer.logprobs:
        raise NotMadeError(answer.withheld.get("logprobs", _NO_LOGPROBS))
    return answer.logprobs
