"""Where a candidate parts from the reference: for each stage of an engine, same, differs or not seen."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from vlmdiff.diff import tiles
from vlmdiff.diff.alignment import prompt_spans, same_model, special_texts
from vlmdiff.diff.frames import ids_follow_the_frames
from vlmdiff.diff.placeholders import written_like
from vlmdiff.schema.answers import same_answer
from vlmdiff.schema.differences import Stage
from vlmdiff.schema.findings import Cause, Finding
from vlmdiff.schema.run import Result, Run
from vlmdiff.sentences import say

State = Literal["same", "differs", "not_seen"]

_DRIFT_AND_FLOOR = say(
    "Drift is how far an engine's logprobs are from the reference's on the same tokens; the floor is the "
    "drift that rounding alone gives."
)

_STAGES: tuple[Stage, ...] = get_args(Stage)
_IMAGE_STAGES = ("image_loading", "resize")
_BEFORE_THE_MODEL = _STAGES[: _STAGES.index("model")]
_SHOWN_BY = {"template": "prompt", "tokens": "prompt_token_ids", "decoding": "settings"}
_SHOWN_BY |= dict.fromkeys(_IMAGE_STAGES, "pixels")
_FLOORS_OF_NOISE = 1.5
"""Drift up to this many floors is noise in an answer of any length."""
_STAGE_OF_CAUSE: dict[Cause, Stage] = {
    "truncation": "tokens",
    "image_order": "template",
    "chat_template": "template",
    "tokenizer": "tokens",
    "image_size": "resize",
    "image_pixels": "image_loading",
    "video": "image_loading",
    "stale_cache": "model",
    "model": "model",
    "sampling": "decoding",
    "decoding": "decoding",
    "stop_tokens": "decoding",
    "structured_output": "decoding",
    "detokenization": "text",
}


@dataclass(frozen=True)
class Cell:
    stage: Stage
    state: State
    suspected: bool = False
    """It was not seen, and a finding suspects it."""
    harmless: bool = False
    """It differs, and every difference in it is harmless for this answer."""
    by_experiment: bool = False
    """Its evidence is in the experiments, and in nothing that the engine showed."""
    quantised: bool = False
    """It is the same only as far as the quantisation that was declared lets one tell."""

    @property
    def title(self) -> str:
        return say("image loading") if self.stage == "image_loading" else self.stage

    @property
    def sign(self) -> str:
        return {"same": "=", "differs": "≠", "not_seen": "?"}[self.state]

    @property
    def label(self) -> str:
        if self.quantised:
            return say("same, but quantised")
        state = {"same": say("same"), "differs": say("differs"), "not_seen": say("not seen")}[self.state]
        if self.suspected:
            return say("{state}, suspected", state=state)
        return say("{state}, harmless", state=state) if self.harmless else state


def stage_of(finding: Finding) -> Stage:
    """Runs stored by earlier releases have no differences, and only a cause."""
    return finding.differences[0].stage if finding.differences else _STAGE_OF_CAUSE[finding.cause]


def strips(run: Run) -> dict[str, tuple[Cell, ...]]:
    """One strip for each candidate that has answered, by column name."""
    candidates = (r for r in run.results if r.backend != run.reference and r.status == "ok")
    return {result.backend: tuple(_cells(run, result)) for result in candidates}


def _cells(run: Run, result: Result) -> Iterator[Cell]:
    # A fault in the reference's own column also parts the two.
    of_the_two = (finding for finding in run.findings if finding.backend in (result.backend, run.reference))
    roots = [finding for finding in of_the_two if not is_sampling_as_asked(run, finding)]
    findings = [finding for finding in _with_consequences(roots) if not is_sampling_as_asked(run, finding)]
    observed = _observed(run, result, roots, findings) if _compared(run) else {}
    has_images = any(run.request.conversation.media())
    for stage in _STAGES:
        here = [finding for finding in findings if stage_of(finding) == stage]
        if shown := [finding for finding in here if finding.status != "suspected"]:
            tested = _is_hidden(stage, result) and any(finding.experiments for finding in shown)
            yield Cell(stage, "differs", harmless=all(f.harmless for f in shown), by_experiment=tested)
        elif here:
            tested = _is_hidden(stage, result) and any(finding.experiments for finding in here)
            yield Cell(stage, "not_seen", suspected=True, by_experiment=tested)
        elif has_images or stage not in _IMAGE_STAGES:
            equal = observed.get(stage)
            tested = stage == "model" and bool(equal) and not _at_the_floor(result)
            state: State = "not_seen" if equal is None else "same" if equal else "differs"
            quantised = stage == "model" and bool(equal and result.drift and result.drift.rounding_floor)
            yield Cell(stage, state, by_experiment=tested, quantised=quantised)


def _is_hidden(stage: Stage, result: Result) -> bool:
    return stage in _SHOWN_BY and not result.seen(_SHOWN_BY[stage])


def is_sampling_as_asked(run: Run, finding: Finding) -> bool:
    """That the request itself asked for sampling is a finding, and not a difference between two engines."""
    by_repeats = any(one.kind in ("other_distribution", "one_answer") for one in finding.differences)
    return finding.cause == "sampling" and not (run.request.decoding.greedy or by_repeats)


def about_drift(run: Run) -> str:
    """Empty for a run that shows no drift."""
    return _DRIFT_AND_FLOOR if any(result.drift for result in run.results) else ""


def _with_consequences(findings: Iterable[Finding]) -> Iterator[Finding]:
    for finding in findings:
        yield finding
        yield from _with_consequences(finding.consequences)


def _compared(run: Run) -> bool:
    return run.diagnosis.depth is not None and run.result(run.reference).status == "ok"


def _observed(
    run: Run, result: Result, roots: list[Finding], findings: list[Finding]
) -> dict[Stage, bool | None]:
    """Whether the evidence shows each stage to be equal. None, or no entry, is not known."""
    reference, conversation = run.result(run.reference), run.request.conversation
    if not conversation.messages:  # The private form has lost the evidence, so its blanks prove nothing.
        return {}
    pasted = run.request.column(result.backend).backend is None
    equal = reference.text.strip() == result.text.strip() if pasted else same_answer(reference, result)
    text = equal if reference.has_answer and result.has_answer else None
    one_history = conversation.for_column(result.backend) == conversation.for_column(run.reference)
    if not (one_history and same_model(reference, result)):
        return {"text": text}
    ids, pixels = _same_ids(reference, result), _same_pixels(reference, result, findings)
    ids = None if ids_follow_the_frames(conversation, reference, result) else ids
    pixels = pixels and not any(conversation.videos())  # a video's are never shown
    # Engines spell an image's placeholder differently, so unequal prompt texts are left to the findings.
    prompt = _both_saw("prompt", reference, result) and _same_prompt(reference, result)
    return {
        "template": prompt or ids or None,
        "tokens": ids,
        "image_loading": pixels or None,
        "resize": pixels or None,
        "model": _at_the_floor(result) or _proven_elsewhere(run, result, roots) or None,
        "decoding": _same_settings(run, reference, result) or None,
        "text": text,
    }


def _both_saw(piece: str, *results: Result) -> bool:
    return all(result.seen(piece) and getattr(result, piece) is not None for result in results)


def _same_prompt(reference: Result, result: Result) -> bool:
    """A server's own marker for an image stands for the model's special tokens."""
    expected, specials = reference.prompt or "", special_texts(reference)
    actual = written_like(expected, result.prompt or "")
    if not (result.image_markers and specials):
        return expected == actual
    texts = re.split("|".join(map(re.escape, result.image_markers)), actual)
    image = f"(?:{'|'.join(map(re.escape, specials))}){{1,3}}"
    return re.fullmatch(image.join(map(re.escape, texts)), expected) is not None


def _same_ids(reference: Result, result: Result) -> bool | None:
    """The number of tokens that an image takes belongs to the resize."""
    if not _both_saw("prompt_token_ids", reference, result):
        return None
    expected, actual = ([None if s.image else s.id for s in prompt_spans(one)] for one in (reference, result))
    return expected == actual or reference.prompt_token_ids == result.prompt_token_ids


def _same_pixels(reference: Result, result: Result, findings: list[Finding]) -> bool:
    """A run holds only the tiles' hashes. Tiles that are equal but for rounding have no finding on them."""
    expected, actual = reference.pixels, result.pixels
    if not (expected and actual and _both_saw("pixels", reference, result)):
        return False
    questioned = any(
        stage_of(f) in _IMAGE_STAGES or f.cause in ("image_order", "truncation") for f in findings
    )
    alike = tiles.comparable(expected, actual) and tiles.shapes(expected) == tiles.shapes(actual)
    return expected == actual or (alike and not questioned)


def _at_the_floor(result: Result) -> bool:
    drift = result.drift
    if drift is None or drift.floors is None or drift.outliers:
        return False
    return result.verdict in ("identical", "noise") or drift.floors <= _FLOORS_OF_NOISE


def _proven_elsewhere(run: Run, result: Result, roots: list[Finding]) -> bool:
    """Only a cause before the model can account for drift, and only in a diagnosis that was not cut short."""
    causes = [finding for finding in roots if not finding.harmless]
    return (
        result.drift is not None
        and run.diagnosis.depth == "full"
        and not run.diagnosis.note
        and all(finding.status == "proven" for finding in causes)
        and any(stage_of(finding) in _BEFORE_THE_MODEL for finding in causes)
    )


def _same_settings(run: Run, reference: Result, result: Result) -> bool:
    asked, both = run.request.decoding, (reference, result)
    honoured = all(s.how == "emulated" for one in both for s in one.caveats(asked).values())
    expected, actual = (asked.departures(one.settings or {}) for one in both)
    actual.pop("skip_special_tokens", None)  # a parser turns it off; any other reason has a finding
    return _both_saw("settings", *both) and honoured and expected == actual
