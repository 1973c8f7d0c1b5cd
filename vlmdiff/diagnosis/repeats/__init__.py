"""What a column's repeated answers show. docs/diagnosis.md has the method."""

from dataclasses import replace

from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.repeats import greedy, sampled
from vlmdiff.diagnosis.verdict import Repetition
from vlmdiff.errors import EngineError
from vlmdiff.sentences import joined, say


async def examine(harness: Harness, texts_are_whole: bool, replays: bool) -> Repetition:
    """`texts_are_whole` is false when a parser may have kept part of each answer back."""
    case = harness.case
    repeats, asked = case.result.repeats, case.run.request.samples
    if asked == 1 or case.candidate.pasted or not case.result.has_answer:
        return Repetition()
    given, found = repeats.answers if repeats else 1, Repetition()
    try:
        if repeats and given > 1 and case.candidate.decoding.greedy:
            found = await greedy.examine(harness, repeats, texts_are_whole)
        elif repeats and given > 1:
            found = await sampled.examine(harness, repeats, texts_are_whole, replays)
    except EngineError as error:
        harness.record("control", say("Replayed the repeated answers: this failed."), error=error)
        found = Repetition(
            say("Its repeated answers could not be replayed: see Experiments."), unsettled=True
        )
    if given == asked:
        return found
    said = say(
        "It gave only {given} of the {asked} answers, because one failed."
        if repeats and repeats.error
        else "It gave only {given} of the {asked} answers, because the run was stopped.",
        given=given,
        asked=asked,
    )
    return replace(found, sentence=joined([said, found.sentence]), unsettled=True)
