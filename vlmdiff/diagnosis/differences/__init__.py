"""What the evidence shows, as typed values. Nothing here calls a model or writes a sentence."""

from collections.abc import Callable, Iterable

from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.differences import (
    decoding,
    model,
    parser,
    pixels,
    resize,
    stopping,
    structured_output,
    template,
    text,
    tokens,
    video,
)

OBSERVERS: tuple[Callable[[Case], Iterable[Symptom]], ...] = (
    template.observe,
    tokens.observe,
    pixels.observe,
    resize.observe,
    video.observe,
    model.observe,
    decoding.observe,
    stopping.observe,
    structured_output.observe,
    text.observe,
    parser.observe,
)


def observe(case: Case) -> list[Symptom]:
    """Call this off the event loop, because it compares pixels."""
    if case.result.status != "ok":
        return []
    symptoms = [symptom for observer in OBSERVERS for symptom in observer(case)]
    return [*symptoms, *tokens.unclaimed(case, symptoms)]
