"""A sentence for each kind of difference.

Private reports keep summaries, so a summary never quotes the conversation or an answer. Evidence may.
"""

from collections.abc import Callable
from functools import reduce
from itertools import starmap
from typing import Any

from vlmdiff.diagnosis.conditions import words
from vlmdiff.diagnosis.explain import inside, mechanisms, repeats
from vlmdiff.diagnosis.faults import pixels, prompt, resize
from vlmdiff.schema.differences import Difference
from vlmdiff.sentences import Sentence, joined, say

_SAMPLE = 60
_STEPS = {
    **{one.difference.name: one.words for one in (*pixels.ALL, resize.STRETCHED, *prompt.TEXT) if one.words},
    "print_lists": say("pasted a list-form message into the prompt as Python prints it"),
    "newline_between_parts": say("put a newline between the parts of a message"),
    "developer_as_system": say("sent the developer message as a system message"),
    "all_as_user": say("sent every message as the user's"),
    "as_lists": say("turned string content into lists"),
    "as_strings": say("turned list content into strings"),
    "images_first": say("moved the images to the front of their message"),
    "images_last": say("moved the images to the end of their message"),
    "images_in_first": say("moved every image to the first user message"),
    "images_in_last": say("moved every image to the last user message"),
    "first_text_only": say("dropped text parts from a message"),
    "upright": say("applied the photo's EXIF rotation"),
    "ignore_exif": say("ignored the photo's EXIF rotation"),
    "alpha_white": say("put the image's transparency on white"),
    "alpha_black": say("put the image's transparency on black"),
    "rgb": say("dropped the image's transparency"),
    "scale_16_bit": say("scaled the 16-bit image to 8 bits"),
    "clip": say("clipped the 16-bit image to 8 bits"),
    "jpeg": say("re-encoded the image as a JPEG, at a quality of about {n}"),
    "max_side": say("shrank the image, to about {n:,} pixels on its longer side"),
    "square": say("stretched the image to a square of {n:,} pixels"),
    "max_pixels": say("capped the image at about {n:,} pixels"),
    "min_pixels": say("enlarged the image to about {n:,} pixels"),
    "tiled": say("split the image into tiles"),
    "not_tiled": say("did not split the image into tiles"),
    "tiled_at": say("tiled the image at {n:,} pixels"),
}
_FILTERS = {
    "aliased_bilinear": say("resized the image with a bilinear filter that does not antialias, as OpenCV's"),
    "corner_bilinear": say(
        "resized the image with a bilinear filter that does not antialias, and aligns the corners"
    ),
    "origin_bilinear": say(
        "resized the image with a bilinear filter that does not antialias, and aligns the first pixel"
    ),
    "origin_cubic": say(
        "resized the image with a cubic filter that does not antialias, and aligns the first pixel"
    ),
}
_FITS = {
    "stretch": say("stretched the image to the shape that the model takes"),
    "crop": say("cropped the image to the shape that the model takes"),
    "pad_black": say("padded the image with black, to the shape that the model takes"),
    "pad_white": say("padded the image with white, to the shape that the model takes"),
    "pad_grey": say("padded the image with grey, to the shape that the model takes"),
    "pad_mean": say("padded the image with CLIP's mean colour, to the shape that the model takes"),
    "padded_overview": say("padded the overview of the image's tiles with black"),
    "": say("brought the image to the shape that the model takes in another way"),
}
_SITES = {
    "start": say("at the start of the prompt"),
    "end": say("at the end of the prompt"),
    "before": say("before each {marker}"),
    "after": say("after each {marker}"),
    "words": say("between a special token and the word after it"),
    "any": say("between each special token and the text after it"),
    "everywhere": say("throughout the prompt"),
}
_SCOPES = {
    "same_inputs": say("computes other logprobs than {other} from the same inputs"),
    "text_alone": say(
        "computes other logprobs than {other} with text alone too, so the difference is in its language model"
    ),
    "text_alone_unseen": say(
        "computes other logprobs than {other} with text alone too, so its language model may differ"
    ),
    "text_alone_or_prompt": say(
        "computes other logprobs than {other} with text alone too. The cause is in its language model, or "
        "in a prompt of the same length that it does not show; which is unknown"
    ),
    "images_or_markers": say(
        "computes other logprobs than {other} only when there is an image. The cause is in the pixels, in "
        "the prompt around the image, or in the model; which is unknown"
    ),
    "images_only": say(
        "computes other logprobs than {other} only when there is an image. Its vision model, position IDs, "
        "attention mask or prefill may differ, and control requests cannot tell which"
    ),
    "images_only_unseen": say(
        "computes other logprobs than {other} only when there is an image. The cause is in its model "
        "(vision, position IDs, attention mask or prefill) or in pixels that it does not show; which is "
        "unknown"
    ),
    "unknown": say("computes other logprobs than {other} by more than rounding"),
}


_LEFT_OUT = {
    "dropped_system": say("left out the system message to make the prompt fit its context"),
    "dropped_messages": say("left out messages to make the prompt fit its context"),
    "dropped_images": say("left out images to make the prompt fit its context"),
}
_HIDDEN_PIXELS = {
    "": say("may change the image in a way that was not among those tried"),
    "untried": say(
        "differs from {other} only when there is an image, so it may change the pixels; a live reference "
        "could find the step"
    ),
    "beside": say(
        "may also change the pixels, which it does not show; only a live reference can tell that from the "
        "difference in its prompt"
    ),
}
_NON_GREEDY = {
    "repeats": say("passed over its likeliest token {times}, as a penalty that was not asked for would"),
    "bias": say("passed over its likeliest token {times}, as a banned or biased token would"),
    "": say("passed over its likeliest token {times}, as sampling, or a banned or biased token, would"),
}


def step(name: str) -> Sentence:
    key, _, number = (name, "", "") if name in _STEPS else name.partition(":")
    return _STEPS[key].format(n=int(number or 0))


def settings(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _times(count: int) -> Sentence:
    return say("once" if count == 1 else "{count:,} times", count=count)


def _position(d: Difference) -> str:
    return f"{d.place.index + 1:,}" if d.place else ""


def _edit(site: str, marker: str, old: str, new: str) -> Sentence:
    if site == "spelled":
        return say("tokenized {marker} as ordinary text", marker=marker)
    values = {"old": old, "new": new, "where": _SITES[site].format(marker=marker)}
    if old and new:
        return say("wrote {new!r} for {old!r} {where}", **values)
    return say("added {new!r} {where}" if new else "left out {old!r} {where}", **values)


def _edits(d: Difference) -> Sentence:
    """The pieces come from the template and the vocabulary, never from the conversation."""
    if not d.candidate:
        return say("made a small change to the prompt's markers or whitespace")
    return reduce(lambda did, more: say("{did} and {more}", did=did, more=more), starmap(_edit, d.candidate))


def _image_step(d: Difference) -> Sentence:
    if not d.name:
        return say("changed the image's pixels")
    if instead := d.reference if d.kind == "image_step" else d.candidate:
        return say("{did}; {other} {instead}", did=step(d.name), instead=step(instead))
    return step(d.name)


def _part_order(d: Difference) -> Sentence:
    did = step(d.name) if d.name else say("has an image in another place in its prompt")
    return say("{did}, as the model's own template does", did=did) if d.reference == "template" else did


def _ran_past_end(d: Difference) -> Sentence:
    token = say("{piece} (ID {id})" if d.name else "with ID {id}", piece=d.name, id=d.reference)
    if not d.place:
        return say("ran past the end token {token} in its answer", token=token)
    return say(
        "ran past the end token {token} at position {position}, and gave {count:,} more",
        token=token,
        position=_position(d),
        count=d.candidate,
    )


_ACTIONS: dict[str, Sentence | Callable[[Difference], Sentence]] = {
    "added_system": lambda d: (
        say("added a system prompt that the request lacks")
        if d.candidate
        else say("added an empty system message")
    ),
    "unknown_system": say("adds a system prompt of its own when the request has none"),
    "no_default_system": say("added no system message, where {other} adds one by default"),
    "other_default_system": say("added another default system prompt than {other} does"),
    "dropped_system": say("left out or replaced the system message"),
    "dropped_messages": lambda d: say(
        "left {candidate:,} of the earlier messages out of the prompt", candidate=d.candidate
    ),
    "merged_system": say("put the system message's text into the first user message"),
    "dropped_field": lambda d: say("rendered the prompt without the request's {name}", name=d.name),
    "other_tools": say("wrote the tools into the prompt in another way than {other} did"),
    "dropped_text": say("left the conversation's text out of the prompt"),
    "strings_dropped": say(
        "left a message's text out of the prompt: the template reads only list-form content"
    ),
    "message_step": lambda d: step(d.name),
    "double_bos": say("began the prompt with two BOS tokens"),
    "no_generation_prompt": say("left out the generation prompt, which tells the model that it is its turn"),
    "prompt_whitespace": say("rendered other whitespace into the prompt than {other} did"),
    "special_tokens": say("put other special tokens in the prompt than {other} did"),
    "other_prompt": say("rendered another prompt than {other} did"),
    "prompt_edit": _edits,
    "prompt_length": lambda d: say(
        "counted {actual:,} prompt tokens and {other} {expected:,}: the templates may differ"
        if d.name
        else "counted {actual:,} prompt tokens and {other} {expected:,}. The cause is in its template or "
        "its tokenizer; which step is unknown"
    ),
    "other_count": lambda d: say(
        "counted {candidate:,} prompt tokens and {other} {reference:,}. The cause is in the prompt's text "
        "or in the size of an image",
        candidate=d.candidate,
        reference=d.reference,
    ),
    "text_count": lambda d: say(
        "counts {n:,} prompt tokens for the text alone, and {other} {reference:,}. The cause is in a "
        "template or a tokenizer; which step is unknown",
        n=d.candidate,
        reference=d.reference,
    ),
    "around_an_image": lambda d: say(
        "counts {n:,} prompt tokens for the images, and {other} {reference:,}. So small a difference may be "
        "in the markers or whitespace around an image, or in its size",
        n=d.candidate,
        reference=d.reference,
    ),
    "unseen_pixels": say("may give the model other pixels than {other} does, which would look the same"),
    "only_as_sent": say(
        "differs from {other} on the image as it was sent, and agrees on an upright RGB PNG of at most "
        "1,024 pixels. The cause is in how they load or shrink it; which step is unknown"
    ),
    "hidden_prompt": say("may render another prompt of the same length, which would look the same"),
    "part_order": _part_order,
    "dropped_images": lambda d: say(
        "dropped images: it gave the model {actual} of the {expected}, the first"
        if d.name == "first"
        else "dropped images: it gave the model {actual} of the {expected}, the last"
        if d.name
        else "dropped images: it gave the model {actual} of the {expected}"
    ),
    "extra_images": lambda d: say(
        "gave the model {candidate} images, where the request has {reference}",
        candidate=d.candidate,
        reference=d.reference,
    ),
    "other_image_order": lambda d: say(
        "gave the model the images in another order: {order}"
        if d.candidate
        else "gave the model the images in another order",
        order=", ".join(str(n + 1) for n in d.candidate or ()),
    ),
    "dropped_turns": say("dropped the start of the conversation"),
    "dropped_to_fit": lambda d: _LEFT_OUT[d.name],
    "token_edit": _edits,
    "dropped_tokens": lambda d: say(
        "dropped {expected:,} tokens from the prompt, from token {position} on"
        if d.place
        else "dropped {expected:,} tokens from the prompt"
    ),
    "other_tokens": say("turned the same text into other tokens than {other} did"),
    "hidden_tokens": lambda d: (
        say(
            "counts {candidate:+,} tokens against {other} for the same prompt text. The cause is in its "
            "tokenizer; which step is unknown",
            candidate=d.candidate,
        )
        if d.candidate
        else say("may turn the same text into as many other tokens, which would look the same")
    ),
    "text_step": lambda d: step(d.name) if d.name else say("changed the text before it was tokenized"),
    "depends_on_text": say(
        "turns this text into another number of tokens than {other}, and plain text into the same. The "
        "cause is in its tokenizer or in how it cleans text; which step is unknown"
    ),
    "image_step": _image_step,
    "reference_image_step": _image_step,
    "file_decoding": lambda d: say(
        "reads this {name} file as other pixels than {other} does: its logprobs change when it gets the "
        "same pixels as a plain PNG. The cause is in image loading; which step is unknown",
        name=d.name,
    ),
    "other_pixels": say("gave the model other pixels than {other} did"),
    "pixel_values": say(
        "agrees with {other} on a black-and-white picture and not on this one, so it probably changes "
        "colours or levels; which step is unknown"
    ),
    "fine_detail": say(
        "agrees with {other} on a blurred copy of the image, so it probably resizes or compresses it in "
        "another way; which step is unknown"
    ),
    "hidden_pixels": lambda d: _HIDDEN_PIXELS[d.name],
    "normalisation": lambda d: say(
        "normalised the pixel values differently from {other}: {values}"
        if d.candidate
        else "normalised the pixel values differently from {other}",
        values=settings(d.candidate or {}),
    ),
    "resize_filter": lambda d: say(
        "resized the image with the {name} filter" if d.name else "resized the image with another filter"
    ),
    "no_antialiasing": say("resized the image without antialiasing"),
    "own_filter": lambda d: _FILTERS[d.name],
    "image_fit": lambda d: _FITS[d.name],
    "own_pipeline": say("prepares the image's pixels in its own way"),
    "resizing": say(
        "resizes the image to other pixels than {other} does, and agrees with it on an image that needs no "
        "resizing. Which step differs is unknown"
    ),
    "image_tokens": lambda d: (
        say(
            "counted {candidate:,} prompt tokens and {other} {reference:,}: the image's size may differ",
            candidate=d.candidate,
            reference=d.reference,
        )
        if d.name
        else say(
            "gave the model the image as {candidate:,} tokens, and {other} as {reference:,}",
            candidate=d.candidate,
            reference=d.reference,
        )
    ),
    "dropped_options": say("sized the image without the request's mm_processor_kwargs"),
    "image_shape": say("gave the model the image in another shape than {other} did"),
    "size_step": lambda d: (
        step(d.name) if d.name else say("resized the image to another size than {other} did")
    ),
    "other_frames": lambda d: (
        say(
            "gave the model {candidate:,} frames of the video, and {other} {reference:,}",
            candidate=d.candidate,
            reference=d.reference,
        )
        if d.candidate != d.reference
        else say(
            "picked {candidate:,} frames of the video, as {other} did, but not the same ones",
            candidate=d.candidate,
        )
    ),
    "frame_size": lambda d: say(
        "gave the model the video at {size} pixels, and {other} at {other_size}",
        size="×".join(map(str, d.candidate)),
        other_size="×".join(map(str, d.reference)),
    ),
    "video_tokens": lambda d: (
        say(
            "counted {candidate:,} prompt tokens and {other} {reference:,}: the video's frames may differ",
            candidate=d.candidate,
            reference=d.reference,
        )
        if d.name
        else say(
            "gave the model the video as {candidate:,} tokens, and {other} as {reference:,}: the number or "
            "the size of its frames differs",
            candidate=d.candidate,
            reference=d.reference,
        )
    ),
    "hidden_video": lambda d: say(
        "agrees with {other} on text alone. The cause is in how it picks, decodes, resizes or times the "
        "video's frames, in the images, or in its vision model; which is unknown"
        if d.name
        else "agrees with {other} on text alone. The cause is in how it picks, decodes, resizes or times "
        "the video's frames, or in its vision model; which is unknown"
    ),
    "stale_cache": lambda d: (
        say("gives look-alike images one answer, so this one may be about an earlier image")
        if d.name == "unproven"
        else say("answered from an entry of its prefix cache that does not fit this request")
        if d.name == "prefix"
        else say("answered about the image of an earlier request")
    ),
    "block": inside.block,
    "config_keys": inside.config_keys,
    "only_compiled": say(
        "agrees with {other} in eager mode, so the fault is in its compiled code or CUDA graphs"
    ),
    "not_numbers": say("gave logprobs that are not numbers, as after an overflow in float16"),
    "other_logprobs": lambda d: _SCOPES[d.name],
    "wrong_token": lambda d: say(
        "was confident of a token that {other} rejects, {candidate}, first at token {position}. Its other "
        "logprobs are at the floor",
        candidate=_times(d.candidate),
        position=_position(d),
    ),
    "not_repeatable": say("agreed with {other} when asked again, so the fault depends on its state or load"),
    "ignores_images": say(
        "gave different images the same logprobs, so they may not reach its language model"
    ),
    "mechanism": mechanisms.action,
    **repeats.ACTIONS,
    "sampling_asked": lambda d: say(
        "sampled at temperature {candidate:g}, as asked, so its answer is one draw of many. A seed does not "
        "carry across engines",
        candidate=d.candidate,
    ),
    "sampled": lambda d: say(
        "sampled at temperature {actual:g}, although greedy decoding was asked for"
        if d.candidate
        else "sampled, although greedy decoding was asked for"
    ),
    "unsupported_setting": lambda d: say(
        "does not support {reference}, and answered without it", reference=joined(d.reference, " or ")
    ),
    "other_setting": lambda d: say(
        "decoded with {candidate}, not {reference}",
        candidate=settings(d.candidate),
        reference=settings(d.reference),
    ),
    "ignored_setting": lambda d: say("ignored {reference}", reference=joined(d.reference, " and ")),
    "penalty_skips_prompt": say(
        "did not apply the repetition penalty to the prompt's tokens, which {other} does"
    ),
    "penalty_meaning": lambda d: say(
        "applied {reference} with another meaning", reference=joined(d.reference, " and ")
    ),
    "non_greedy": lambda d: _NON_GREEDY[d.name].format(times=_times(d.candidate)),
    "stopped_short": lambda d: say(
        "stopped at {candidate:,} tokens of the {reference:,} allowed: it has a cap of its own, or its "
        "context is full",
        candidate=d.candidate,
        reference=d.reference,
    ),
    "ran_long": lambda d: (
        say(
            "gave {candidate:,} tokens, past the limit of {reference:,}",
            candidate=d.candidate,
            reference=d.reference,
        )
        if d.candidate
        else say("went on past the limit of {reference:,} tokens", reference=d.reference)
    ),
    "context_budget": lambda d: say(
        "gave no answer with max_tokens={reference:,} and answers with {candidate:,}: the prompt and "
        "max_tokens together do not fit its context",
        reference=d.reference,
        candidate=d.candidate,
    ),
    "ran_past_end": _ran_past_end,
    "end_held_back": lambda d: say(
        "was kept from ending: at position {position} its likeliest token was the end token (ID "
        "{reference}), and it chose another",
        position=_position(d),
        reference=d.reference,
    ),
    "leaked_stop": say("sent the start of a stop string"),
    "ran_past_string": say("ran past a stop string that was asked for"),
    "stray_stop": lambda d: say(
        "stopped after {position} tokens, at a stop that was not asked for", position=_position(d)
    ),
    "other_stops": say("was set to stop at other tokens or strings than those asked for"),
    "endless_whitespace": lambda d: say(
        "ended in {candidate:,} characters of whitespace, which its JSON grammar allows without end",
        candidate=d.candidate,
    ),
    "invalid_json": say("did not keep to the JSON constraint"),
    "other_grammar": lambda d: (
        say("applies the JSON constraint only after its reasoning, and {other} from the first token")
        if d.name
        else say("has a JSON grammar that differs from {other}'s at token {position}", position=_position(d))
    ),
    "forced_json": lambda d: say(
        "forced its answer into JSON, which the request did not ask for, and then gave only whitespace up "
        "to its length limit"
        if d.candidate
        else "forced its answer into JSON, which the request did not ask for"
    ),
    "kept_specials": say("left special tokens in its text"),
    "stripped_specials": say("stripped special tokens from its text"),
    "edge_whitespace": say("gave the same tokens as {other}, and other whitespace at the ends of the text"),
    "broken_characters": say("broke characters that span several tokens"),
    "other_text": say("turned its tokens into other text than they spell"),
    "parser_lost_text": say("has a parser that lost some of the text that was generated"),
    "parser_added_text": say("has a parser that repeated or changed some of the text that was generated"),
    "parser_moved_text": say("has a parser that put reasoning in the answer, or the answer in the reasoning"),
    "parser_other_calls": say("has a parser that did not return the tool calls as they were generated"),
    "other_skip": lambda d: say(
        "decoded with skip_special_tokens={candidate}, not as asked", candidate=d.candidate
    ),
    "hidden_specials": say(
        "has special tokens in its answer, such as a box's markers, which skip_special_tokens removes from "
        "the text"
    ),
}
"""`action` fills in {other}, and the difference's {actual}, {expected}, {name} and {position}."""


def action(d: Difference, other: str) -> Sentence:
    """What an engine did, as a clause that follows its name. `other` is the engine it is compared with."""
    wording = _ACTIONS[d.kind]
    said = wording if isinstance(wording, Sentence) else wording(d)
    return said.format(
        other=other, actual=d.candidate, expected=d.reference, name=d.name, position=_position(d)
    )


def summary(d: Difference, candidate: str, reference: str) -> str:
    if d.kind in words.FAULTS:
        return words.FAULTS[d.kind][2].format(who=candidate, **d.candidate or {})
    who, other = (reference, candidate) if d.kind == "reference_image_step" else (candidate, reference)
    return say("{who} {did}.", who=who, did=action(d, other))


def _quoted(text: str) -> str:
    if len(text) > 2 * _SAMPLE:
        return f"{text[:_SAMPLE]!r} … {text[-_SAMPLE:]!r}"
    return repr(text) if text else say("nothing")


def _tokens(spans: list[list[Any]]) -> str:
    shown = [
        say("image × {count}", count=number) if text is None else f"{text!r} ({number})"
        for text, number in spans[:8]
    ]
    return joined([*shown, "…" * (len(spans) > 8)]) or say("nothing")


def _shapes(who: str, found: list[list[int]]) -> Sentence:
    shapes = ", ".join(dict.fromkeys(f"{width}×{height}" for width, height in found))
    return say("{who}: {count} × {shapes} pixels.", who=who, count=len(found), shapes=shapes)


def _contrast(d: Difference, who: str, other: str) -> Sentence:
    values = {"who": who, "other": other, "actual": _quoted(d.candidate), "expected": _quoted(d.reference)}
    what = say(
        "{who} has {actual} where the tokens spell {expected}"
        if d.stage == "text"
        else "{who} has {actual} where {other} has {expected}",
        **values,
    )
    return say(
        "At character {at}, after {before!r}: {what}." if d.name else "At the start: {what}.",
        at=_position(d),
        before=d.name,
        what=what,
    )


def evidence(d: Difference, candidate: str, reference: str) -> str:
    at, expected, actual = _position(d), d.reference, d.candidate
    match d.kind:
        case "text":
            return _contrast(d, candidate, reference)
        case "token_ids":
            return say(
                "At token {at}: {candidate} has {actual} where {reference} has {expected}.",
                at=at,
                candidate=candidate,
                actual=_tokens(actual),
                reference=reference,
                expected=_tokens(expected),
            )
        case "missing_text":
            return say("Missing: {role} {text}", role=d.name, text=_quoted(expected))
        case "moved_text":
            return say(
                "{text} was sent after {sent} of the {count} images, and comes after {actual} in the prompt.",
                text=_quoted(d.name),
                sent=expected[0],
                count=expected[1],
                actual=actual,
            )
        case "frame_indices":
            lists = ((reference, expected), (candidate, actual))
            return joined(
                f"{who}: {', '.join(map(str, of[:12]))}{', …' if of[12:] else '.'}" for who, of in lists
            )
        case "pixel_distance":
            return say(
                "{share:.1%} of the pixels differ, by {mean:.2f} of 255 on average.",
                share=actual[1],
                mean=actual[0],
            )
        case "tile_shapes":
            return joined([_shapes(reference, expected), _shapes(candidate, actual)])
        case "value_range":
            ranges = ((reference, expected), (candidate, actual))
            return joined(
                say("{who}: black is {low:.3g}, white {high:.3g}.", who=who, low=low, high=high)
                for who, (low, high) in ranges
            )
        case "engine_fact":
            return say(
                "Its {name} is {actual}, against {expected}.", name=d.name, actual=actual, expected=expected
            )
        case "config_value" | "weights":
            return inside.evidence(d)
        case "token_logprob":
            return say(
                "At token {at} it chose {piece!r} with logprob {logprob:.2f}. {reference} gives that "
                "{expected:.2f}, and {likeliest!r} {best:.2f}.",
                at=at,
                piece=actual[0],
                logprob=actual[1],
                reference=reference,
                expected=expected[2],
                likeliest=expected[0],
                best=expected[1],
            )
        case "choice":
            return say(
                "At token {at} it chose {piece!r}, which it scores {gap:.2f} below {expected!r}.",
                at=at,
                piece=actual[0],
                gap=actual[1],
                expected=expected,
            )
        case "fitted_setting":
            return say("{actual} would choose every token as it did.", actual=settings(actual))
        case "stop":
            return (
                say("The string: {expected!r}", expected=expected)
                if actual is None
                else say("It stopped at {actual!r}.", actual=actual)
            )
        case "words":
            return say("Among them: {actual}", actual=", ".join(actual))
        case "removed_tokens":
            return say("Removed: {tokens}", tokens=" ".join(expected))
        case "part":
            return summary(Difference.model_validate(actual), candidate, reference)
    return say("It fits as well that {summary}", summary=summary(d, candidate, reference))
