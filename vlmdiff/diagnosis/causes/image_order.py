"""Images moved, or parts of a message dropped."""

from collections.abc import Iterator

from vlmdiff.diagnosis.case import Case, Hypothesis, Symptom
from vlmdiff.diagnosis.causes.truncation import dropped_turns
from vlmdiff.diagnosis.differences import image_loading, prompts
from vlmdiff.transforms.overrides import Overrides

ADVICE = "Use a chat template that keeps every part of a message in its place."
_ACTIONS = {
    "images_first": "moved the images to the front of their message",
    "images_last": "moved the images to the end of their message",
    "reverse_images": "gave the model the images in another order",
    "first_image_only": "dropped every image but the first",
    "last_image_only": "dropped every image but the last",
    "no_images": "dropped the images",
    "first_text_only": "dropped text diverges from a message",
}


def observe(case: Case) -> Iterator[Symptom]:
    candidate, fix = case.candidate, case.candidate.fix("image_order", ADVICE)
    layout, sent = case.once(prompts.layout), sum(1 for _ in candidate.conversation.images())
    if swapped(case):
        summary = f"{case.who} {_ACTIONS['reverse_images']}."
        yield Symptom(
            case.finding("image_order", summary, fix, "The tiles are the same, reordered."), part="pixels"
        )
    if layout is None or dropped_turns(case):
        return
    by_design = candidate.result.prompt in prompts.own_renderings(case)
    images, lost = layout.images, [one for one in layout.missing if one.role != "system"]
    if images is None and case.reference and case.both_saw("prompt_token_ids"):
        has = [
            set(s.result.image_token_ids) & set(s.result.prompt_token_ids or ())
            for s in (candidate, case.reference)
        ]
        images = (
            0
            if has[1] and not has[0] and candidate.result.image_token_ids and not candidate.result.pixels
            else None
        )
    if images is not None and images < sent:
        summary = f"{case.who} gave the model {images} of the {sent} images."
        yield Symptom(case.finding("image_order", summary, fix), part="prompt")
    elif layout.landed and images == sent:
        earlier = layout.landed[0][1] > layout.landed[0][0].images_before
        step = "images_first" if earlier else "images_last"
        where = (
            f"{prompts.quoted(said.text)} was sent after {said.images_before} of the {sent} images, "
            f"and comes after {found} in the prompt."
            for said, found in layout.landed[:4]
        )
        summary = f"{case.who} {_ACTIONS[step]}" + (
            ", as the model's own template does." if by_design else "."
        )
        repair = None if by_design else Overrides(messages=(step,))
        finding = case.finding("image_order", summary, fix, *where, repair=repair, columns=case.pair)
        yield Symptom(
            finding, decisive=not by_design or case.once(prompts.difference).in_wording, part="prompt"
        )
    elif lost and len(lost) < len(layout.said) and not by_design:
        texts = (f"Missing: {prompts.quoted(one.text)}" for one in lost[:3])
        summary = f"{case.who} {_ACTIONS['first_text_only']}."
        yield Symptom(case.finding("image_order", summary, fix, *texts), part="prompt")


def swapped(case: Case) -> bool:
    places = [
        (reference.tile, candidate.tile)
        for reference, candidate in case.once(image_loading.readings)
        if reference and candidate
    ]
    theirs_in_our_order = [candidate for _, candidate in sorted(places)]
    distinct = all(len(set(side)) == len(places) for side in zip(*places, strict=True))
    return distinct and theirs_in_our_order != sorted(theirs_in_our_order)


def hypotheses(case: Case) -> Iterator[Hypothesis]:
    for step, action in _ACTIONS.items():
        change = Overrides(messages=(step,))
        # Sending fewer parts to both would end any difference in how those parts are read.
        repair = change if step in ("images_first", "images_last", "reverse_images") else None
        yield Hypothesis(
            "image_order", action, change, repair=repair, repair_both=step != "reverse_images", advice=ADVICE
        )
