"""The image reached the model at another size."""

from collections.abc import Iterator

from vlmdiff.diagnosis.case import Case, Hypothesis, Symptom
from vlmdiff.diagnosis.differences import image_loading, prompts
from vlmdiff.diff import tiles
from vlmdiff.diff.alignment import prompt_spans
from vlmdiff.schema.findings import Cause
from vlmdiff.schema.run import Result
from vlmdiff.transforms.overrides import Overrides

ADVICE = "Give both engines the same limit on pixels or tiles, and resize nothing before the processor."
_COMMON_SIDES = (1024, 768, 512, 448, 336, 224)


def observe(case: Case) -> Iterator[Symptom]:
    if case.reference is None:
        return
    candidate, expected, actual = case.candidate, case.reference.result, case.result
    difference = case.once(prompts.difference)
    shapes = [tiles.shapes(r.pixels) for r in (expected, actual) if r.pixels and r.pixels.layout != "opaque"]
    counts = [sorted(_image_tokens(result)) for result in (expected, actual)] if difference.ids else [[], []]
    regrouped = difference.text == [] and any(change.frames_image for change in difference.ids or ())
    if not (
        counts[0] != counts[1] or regrouped or (len(shapes) == 2 and sorted(shapes[0]) != sorted(shapes[1]))
    ):
        return
    turned = any(
        one and other and one.steps != other.steps and _reshapes(one.steps, other.steps)
        for one, other in case.once(image_loading.readings)
    )
    follows: tuple[Cause, ...] = ("image_pixels",) if turned else ()
    if (sum(counts[0]) > sum(counts[1]) and len(counts[0]) > len(counts[1])) or difference.cut:
        follows += ("truncation", "image_order")
    totals = [sum(count) for count in counts]
    how = f"as {totals[1]:,} tokens, and {case.reference.who} as {totals[0]:,}"
    if totals[0] == totals[1]:
        how = f"in another shape than {case.reference.who} did"
    evidence = [
        f"{who}: {len(found)} × {', '.join(f'{w}×{h}' for w, h in dict.fromkeys(found))} pixels."
        for who, found in zip((case.reference.who, candidate.who), shapes, strict=False)
        if len(shapes) == 2
    ]
    options = _options(expected) or dict.fromkeys(_options(actual), "(unset)")
    value = ", ".join(f"{name}={value}" for name, value in options.items()) or "the reference's size options"
    finding = case.finding(
        "image_size",
        f"{case.who} gave the model the image {how}.",
        candidate.fix("image_size", ADVICE, value),
        *evidence,
        repair=Overrides(processor=_options(expected)) if _options(expected) else None,
    )
    yield Symptom(finding, part="pixels", follows=follows)


def _reshapes(reference: tuple[str, ...], candidate: tuple[str, ...]) -> bool:
    return any(step.endswith(("exif", ":90", ":270", "square")) for step in set(reference) ^ set(candidate))


def _image_tokens(result: Result) -> list[int]:
    return [span.length for span in prompt_spans(result) if span.image]


def _options(result: Result) -> dict[str, object]:
    return {**result.config.get("processor", {}), **result.config.get("overrides", {}).get("processor", {})}


def shrunk_to(side: int, likely: bool = False) -> Hypothesis:
    change = Overrides(images=(f"max_side:{side}",))
    action = f"shrank the image, to about {side:,} pixels on its longer side"
    return Hypothesis("image_size", action, change, repair=change, advice=ADVICE, likely=likely)


def hypotheses(case: Case) -> Iterator[Hypothesis]:
    if not case.has_images:
        return
    longest = max(max(image.width, image.height) for image in case.candidate.conversation.images())
    smaller = [side for side in _COMMON_SIDES if side < longest]
    yield from map(shrunk_to, smaller[-3:] or [longest * 3 // 4, max(1, longest // 2)])
    pixels = case.reference and case.reference.result.pixels
    if pixels and pixels.layout == "tiles":
        for option in ("do_image_splitting", "crop_to_patches"):
            for on in (False, True):
                action = "split the image into tiles" if on else "did not split the image into tiles"
                change = Overrides(processor={option: on})
                yield Hypothesis("image_size", action, change, value=f"{option}={not on}")
        for across in (1, 2, 3):
            edge = across * pixels.tiles[0].width
            change = Overrides(processor={"do_image_splitting": True, "size": {"longest_edge": edge}})
            yield Hypothesis("image_size", f"tiled the image at {edge:,} pixels", change)


def by_area(area: int, larger: bool) -> Hypothesis:
    """For processors that bound an image's area, as Qwen-VL's does."""
    size = (
        {"shortest_edge": area, "longest_edge": 2**26}
        if larger
        else {"shortest_edge": 1, "longest_edge": area}
    )
    action = f"{'enlarged' if larger else 'capped'} the image to about {area:,} pixels"
    value = f"the reference's {'min' if larger else 'max'}_pixels"
    return Hypothesis("image_size", action, Overrides(processor={"size": size}), value=value)
