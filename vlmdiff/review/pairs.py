"""Which answers the reviewers preferred to which."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from vlmdiff.inputs.conversation import Conversation
from vlmdiff.review.decisions import Decision, outcome_of
from vlmdiff.review.votes import Vote
from vlmdiff.schema.run import Run


@dataclass(frozen=True)
class Pair:
    prompt: Conversation
    chosen: str
    rejected: str


def preference_pairs(run: Run, votes: Sequence[Vote], decisions: Sequence[Decision] = ()) -> Iterator[Pair]:
    """The settled or agreed best answer beats each other one, and an approved correction beats them all."""
    answered = [result for result in run.results if result.has_answer]
    prompts = [run.request.conversation.for_column(result.backend) for result in answered]
    if not prompts or any(prompt != prompts[0] for prompt in prompts):
        return  # columns that followed their own histories answered different prompts
    answers = list(dict.fromkeys(run.answer(result).said for result in answered))
    winners = outcome_of(votes, decisions)
    preferred = [run.answer(run.result(min(winners))).said] if isinstance(winners, frozenset) else []
    approved = [text for decision in decisions if (text := decision.correction) and text.strip()]
    repeated = set(approved) & set(answers)  # such an answer is then the best, however the votes went
    for chosen in dict.fromkeys(approved if repeated else preferred + approved):
        worse = (answer for answer in answers if answer != chosen and answer not in repeated)
        yield from (Pair(prompts[0], chosen, rejected) for rejected in worse)
