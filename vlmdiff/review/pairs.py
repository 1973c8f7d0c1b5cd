"""Which answers the reviewers preferred to which."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vlmdiff.inputs.conversation import Conversation
from vlmdiff.review.votes import Vote, agreed
from vlmdiff.schema.run import Run


@dataclass(frozen=True)
class Pair:
    prompt: Conversation
    chosen: str
    rejected: str


def preference_pairs(run: Run, votes: Sequence[Vote]) -> Iterator[Pair]:
    """The agreed best answer beats each other one, and a corrected answer beats them all."""
    answered = [result for result in run.results if result.has_answer]
    prompts = [run.request.conversation.for_column(result.backend) for result in answered]
    if not prompts or any(prompt != prompts[0] for prompt in prompts):
        return  # columns that followed their own histories answered different prompts
    answers = list(dict.fromkeys(run.answer(result).said for result in answered))
    winners = agreed(votes)
    preferred = [run.answer(run.result(min(winners))).said] if isinstance(winners, frozenset) else []
    # A "correction" that repeats an answer is a vote for it, and may have been outvoted.
    preferred += [
        v.correction for v in votes if v.outcome and v.correction.strip() and v.correction not in answers
    ]
    for chosen in dict.fromkeys(preferred):
        yield from (Pair(prompts[0], chosen, rejected) for rejected in answers if rejected != chosen)
