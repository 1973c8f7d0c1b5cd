"""What changed between two engines. No finding here says which of them is right, and none is proven."""

from collections.abc import Sequence
from dataclasses import replace

from vlmdiff.diagnosis import requests, thresholds
from vlmdiff.diagnosis.case import Case, Symptom
from vlmdiff.diagnosis.differences import model, observe
from vlmdiff.diagnosis.differences.template import prompt_counts
from vlmdiff.diagnosis.distance import Pairing, between
from vlmdiff.diagnosis.evidence import prompts
from vlmdiff.diagnosis.experiments.harness import Harness
from vlmdiff.diagnosis.kinds import difference
from vlmdiff.diagnosis.peers.spread import ask_each
from vlmdiff.sentences import joined, say


def seen(case: Case, symptoms: Sequence[Symptom]) -> list[Symptom]:
    """`symptoms` as they stand between peers. Call this off the event loop."""
    if case.neither_is_right:
        alone = {one.difference.kind for one in observe(Case(case.run, case.blobs, case.candidate))}
        for symptom in (one for one in symptoms if one.difference.kind not in alone):
            symptom.relative, symptom.repair = True, None
    far_apart = bool(case.pairing and case.pairing.level == "fault")
    if any(symptom.decisive and symptom.part for symptom in symptoms):
        return list(symptoms)
    others = [symptom for symptom in symptoms if symptom.difference.name != "counted"]
    # Two kinds of server may count one prompt in two ways.
    if (counts := prompt_counts(case)) and (far_apart or case.one_kind_of_engine):
        counted = _change(case, "other_count", "", *counts, provisional=True)
        return [*others, replace(counted, status="suspected")]  # the counts differ, and the stage is a guess
    if far_apart:
        scope = "same_inputs" if model.inputs_agree(case) else "unknown"
        return [*others, _logprobs(case, scope, provisional=True)]
    return list(symptoms)


def _change(case: Case, kind: str, name: str, *values: object, provisional: bool = False) -> Symptom:
    found = difference(kind, name, None, *values)
    return Symptom(found, tuple(model.facts(case)), provisional=provisional, relative=case.neither_is_right)


def _logprobs(case: Case, scope: str, provisional: bool = False) -> Symptom:
    """With a hidden input, the model is only one of the places where the cause may be."""
    symptom = _change(case, "other_logprobs", scope, provisional=provisional)
    return symptom if scope in ("same_inputs", "text_alone") else replace(symptom, status="suspected")


async def locate(harness: Harness, symptoms: list[Symptom]) -> None:
    """One control, the request without its images, tells the prompt's text from the images."""
    case = harness.case
    vague = next((symptom for symptom in symptoms if symptom.provisional and symptom.decisive), None)
    if vague is None or not all(column.configured for column in case.columns):
        return
    if not (case.has_images or case.has_videos):
        if counts := prompt_counts(case):
            symptoms[symptoms.index(vague)] = _change(case, "text_count", "", *counts)
        return
    with harness.attempt("control", say("Locating the stage")):
        found = await _by_text_alone(harness, case.pairing)
        if found:
            symptoms[:] = [*(symptom for symptom in symptoms if symptom is not vague), *found]


async def _by_text_alone(harness: Harness, pairing: Pairing | None) -> list[Symptom]:
    case = harness.case
    first, second = await ask_each(harness, case.columns, requests.text_only(harness.request))
    distance, spread = between(first, second), pairing and pairing.spread
    level = distance.level(spread, case.bits) if distance and spread else None
    whole = [column.result.prompt_token_count or 0 for column in case.columns]
    text = [answer.prompt_token_count or 0 for answer in (first, second)]
    media = [total - part for total, part in zip(whole, text, strict=True)]
    found = []
    if all(whole + text) and text[0] != text[1]:
        found.append(_change(case, "text_count", "", *text))
    beside = media[1] - media[0] if all(whole + text) else 0
    if abs(beside) > thresholds.USUAL_MARKERS * sum(1 for _ in case.candidate.conversation.media()):
        beside = 0
        found.append(_change(case, "video_tokens" if case.has_videos else "image_tokens", "", *media))
    if not found and level == "fault":
        same_ids = first.seen("prompt_token_ids") and first.prompt_token_ids == second.prompt_token_ids
        hidden = "text_alone_or_prompt" if all(text) else "text_alone_unseen"
        found.append(_logprobs(case, "text_alone" if same_ids else hidden))
    elif not found and level == "noise" and pairing and pairing.nudged == "noise":
        found.append(_change(case, "only_as_sent", ""))
    elif not found and level == "noise":
        prompt_seen = case.once(prompts.compare).ids == []
        found.append(_logprobs(case, "images_only" if model.inputs_agree(case) else _hidden(prompt_seen)))
        if case.has_images and not case.both_saw("pixels"):
            found.append(replace(_change(case, "unseen_pixels", ""), status="suspected", details=()))
    if beside:
        far_apart = bool(pairing and pairing.level == "fault")
        counted = replace(_change(case, "around_an_image", "", *media), status="suspected")
        found = [*(one for one in found if far_apart or one.difference.kind == "text_count"), counted]
    said = joined(
        [
            say(
                "Asked both again without the images: they count {first:,} and {second:,} prompt tokens.",
                first=text[0],
                second=text[1],
            ),
            say(
                "Their logprobs agree." if level == "noise" else "Their logprobs do not show that they agree."
            ),
        ]
    )
    index = harness.record("control", said, explains=bool(found))
    return [replace(symptom, experiments=(index,)) for symptom in found]


def _hidden(prompt_seen: bool) -> str:
    return "images_only_unseen" if prompt_seen else "images_or_markers"
