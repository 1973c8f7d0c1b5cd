"""The words of `vlmdiff bisect`, for the terminal, the page and the report. They quote no conversation."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vlmdiff.schema.findings import Finding
from vlmdiff.schema.timeline import Aspect, Change, Timeline, TimelineStep
from vlmdiff.sentences import Sentence, joined, say

WHY_A_MISMATCH = say("The bisect measured this difference while each version was running.")
_NOTHING = say("")
_MOST_LISTED = 8


class Row(NamedTuple):
    label: str
    number: int = 0
    step: TimelineStep | None = None
    """None for a stretch of versions that were not tried."""


def label(step: TimelineStep) -> str:
    return " ".join((step.version, *step.flags))


def rows(timeline: Timeline) -> list[Row]:
    """Releases from the oldest, and switches in the order in which they were tried."""
    tried = [Row(label(step), number, step) for number, step in enumerate(timeline.steps, 1)]
    if timeline.of_flags:
        return tried
    by_version, listed = {row.label: row for row in tried}, []
    for was_tried, stretch in itertools.groupby(timeline.versions, by_version.__contains__):
        versions = list(stretch)
        listed += [by_version[one] for one in versions] if was_tried else [Row(_listed(versions, 3))]
    return listed


def _listed(versions: Sequence[str], most: int = _MOST_LISTED) -> str:
    return (
        ", ".join(versions) if len(versions) <= most else f"{versions[0]} … {versions[-1]} ({len(versions)})"
    )


def mark(step: TimelineStep) -> Sentence:
    return {"good": say("good"), "bad": say("bad"), "skipped": say("skipped"), "answered": say("answered")}[
        step.mark
    ]


def reason(step: TimelineStep) -> Sentence:
    counts = {"shown": step.shown, "answers": step.answers}
    if step.skip == "not_started":
        return joined([say("It did not start."), step.error])
    if step.skip == "failed":
        return joined([say("It failed to answer."), step.error])
    if step.skip == "unlike_both" and not step.shown:
        return say("It answers like neither end.")
    if step.mark == "answered":
        return _NOTHING
    return say("The difference is in {shown} of {answers} answers.", **counts)


def conclusion(timeline: Timeline) -> list[Sentence]:
    """The first is the answer."""
    said = [_ending(timeline)]
    if change := timeline.change:
        said.append(_change(change))
        if change.shown < change.answers:
            counts = {"shown": change.shown, "answers": change.answers}
            said.append(say("It shows in {shown} of the bad end's {answers} answers.", **counts))
        said += [say("The case is {case}.", case=timeline.case)] if timeline.case else []
    return [*said, *_cautions(timeline)]


def _ending(timeline: Timeline) -> Sentence:
    ends = {"good": timeline.good or "", "bad": timeline.bad}
    if timeline.ending == "under_way":
        return say("This bisect is under way, or was interrupted. The same command goes on with it.")
    if timeline.ending == "rare":
        return say("{bad} seldom differs from its own usual answer: too seldom to judge a step by.", **ends)
    if timeline.ending == "good_varies":
        return say("The good end disagrees with itself on repeats, and {bad} does not.", **ends)
    if timeline.ending == "noisy":
        return say("A harmless change moves the good end's logprobs so far that a fault would not show.")
    if timeline.ending == "slight":
        return say("The ends differ too little to tell from rounding. Add --model, or try another case.")
    if timeline.of_flags and (sentence := _of_switches(timeline)):
        return sentence
    if timeline.ending == "found":
        found = {"bad": timeline.first_bad or "", "good": timeline.last_good or ""}
        return say(
            "{good} is the release that fixed it. The last bad one is {bad}."
            if timeline.finds_a_fix
            else "{bad} is the first bad release. The last good one is {good}.",
            **found,
        )
    if timeline.ending == "range":
        fixes = (timeline.last_good or "", *timeline.range[:-1])[::-1]
        return say(
            "Some releases could not be judged. The one that fixed it is among: {versions}."
            if timeline.finds_a_fix
            else "Some releases could not be judged. The first bad one is among: {versions}.",
            versions=_listed(fixes if timeline.finds_a_fix else timeline.range),
        )
    if timeline.ending == "both_ends":
        return say("The good end has the difference too, at times. Choose another.")
    if timeline.ending == "both_faulty":
        return say("{good} and {bad} answer alike, and the reference does not pass {bad}.", **ends)
    return say("{good} and {bad} answer alike, so there is nothing to find.", **ends)


def _of_switches(timeline: Timeline) -> Sentence | None:
    values = {"bad": timeline.bad, "flags": "; ".join(timeline.flags)}
    if timeline.ending == "found":
        return say("The fewest switches that cure {bad}: {flags}.", **values)
    if timeline.ending == "no_cure" or (timeline.ending == "both_faulty" and not timeline.good):
        return say("The switches that were tried do not cure {bad}, even all together.", **values)
    if timeline.ending == "no_difference" and not timeline.good:
        return say("No switch that was tried changes how {bad} answers.", **values)
    return None


def _change(change: Change) -> Sentence:
    counts = {"good": change.good or 0, "bad": change.bad or 0}
    return {
        "failure": say("The difference: the bad end fails on a request that the good end answers."),
        "image_tokens": say(
            "The difference: images add {good:,} tokens at the good end, and {bad:,} at the bad end.",
            **counts,
        ),
        "pixels": say("The difference: the model is given other pixels."),
        "prompt": say("The difference: the prompt has other text."),
        "prompt_tokens": say(
            "The difference: the text has {good:,} tokens at the good end, and {bad:,} at the bad end.",
            **counts,
        ),
        "varies": say("The difference: the bad end disagrees with itself on repeats."),
        "logprobs": say("The difference: the logprobs are further apart than rounding puts them."),
        "text": say("The difference: the answers have other text."),
    }[change.aspect]


def _cautions(timeline: Timeline) -> Iterator[Sentence]:
    concluded, aspect = timeline.ending in ("found", "range"), timeline.change and timeline.change.aspect
    if concluded and timeline.answers_alike:
        yield say("The ends give the same answer in spite of it, so this change may be harmless.")
    if timeline.before:
        yield _also(timeline.good or "", timeline.last_good or "", timeline.before)
    if timeline.after:
        yield _also(timeline.range[-1], timeline.bad, timeline.after)
    if not concluded or timeline.has_reference or aspect in ("failure", "varies"):
        return
    if aspect == "text":
        yield say("With no reference, a change of text alone may be rounding.")
    if timeline.of_flags and not timeline.good:
        yield say(
            "With no reference and no good version, the answer with every switch was taken to be right."
        )


def _also(one: str, other: str, aspects: Sequence[Aspect]) -> Sentence:
    return say(
        "Something changed between {one} and {other} too ({aspects}). Bisect those to find it.",
        one=one,
        other=other,
        aspects=", ".join(aspects),
    )


def findings(timeline: Timeline) -> Iterator[tuple[Sentence, Sequence[Finding]]]:
    """Under their headings. A version that answers as an earlier step did has that step's diagnosis."""
    if found := timeline.findings:
        yield (
            say("Against the reference, only the bad side has (diagnosed on {name}):", name=found[0].backend),
            found,
        )
    if found := timeline.gone:
        yield (
            say(
                "Against the reference, only the good side has (diagnosed on {name}):", name=found[0].backend
            ),
            found,
        )
