"""The score of one backend's reply to one case, and who gave it."""

import hashlib
from typing import Literal

from vlmdiff.batches.extraction.text import without_reasoning
from vlmdiff.batches.scoring import RULES_VERSION, Match, Question, Rule, anls, score
from vlmdiff.schema.answers import taken_apart
from vlmdiff.schema.run import Result, Run
from vlmdiff.sentences import Sentence, say
from vlmdiff.values import Value

Scorer = Literal["rules", "person", "model"]


class Scored(Value):
    """Every field is None where nothing is expected, or the engine gave no answer."""

    match: Match | None = None
    rule: Rule | None = None
    read: str | None = None
    """The answer that was extracted. The first rules kept none."""
    anls: float | None = None
    """None where a letter or boxes are expected."""
    scorer: Scorer | None = None
    scorer_name: str | None = None
    """The version of the rules, the person's name, or the backend that extracted the answer."""
    tolerance: float | None = None
    """How far a number was allowed to be off, as a share."""
    expected: str | None = None
    """A digest of the accepted answers."""

    @property
    def scored_by(self) -> str:
        return f"{self.scorer} {self.scorer_name}" if self.scorer else ""

    def score_json(self) -> dict[str, str | None]:
        if self.match is None:
            return {}
        return {"score": self.match.word, "read": self.read, "scored_by": self.scored_by}


class ScoredBy(Value):
    scorer: Scorer
    name: str
    tolerance: float | None
    count: int

    @property
    def sentence(self) -> Sentence:
        if self.scorer == "person":
            return say("{count:,} settled by {name}", count=self.count, name=self.name)
        if self.scorer == "model":
            return say("{count:,} extracted by the model {name}", count=self.count, name=self.name)
        if self.tolerance:
            return say(
                "{count:,} by version {name} of the rules, with numbers within {share}",
                count=self.count,
                name=self.name,
                share=f"{100 * self.tolerance:g}%",
            )
        return say("{count:,} by version {name} of the rules", count=self.count, name=self.name)


def question_of(run: Run) -> Question | None:
    origin = run.origin
    if origin.expected is None:
        return None
    return Question(run.request.conversation.question, (origin.expected, *origin.also_accepted))


def scored(run: Run, result: Result, tolerance: float | None = None) -> Scored:
    if not result.has_answer or (question := question_of(run)) is None:
        return Scored()
    answer = taken_apart(result)
    cut_off = result.finish_reason == "length" or bool(answer.reasoning and not answer.said)
    found = score(answer.said, question, tolerance or 0, cut_off)
    is_text = question.rule(question.accepted[0]) not in ("option", "box")
    return Scored(
        match=found.match,
        rule=found.rule,
        read=found.read,
        anls=anls(without_reasoning(answer.said) or "", *question.accepted) if is_text else None,
        scorer="rules",
        scorer_name=RULES_VERSION,
        tolerance=tolerance or None,
        expected=hashlib.sha256(repr(sorted(question.accepted)).encode()).hexdigest()[:16],
    )
