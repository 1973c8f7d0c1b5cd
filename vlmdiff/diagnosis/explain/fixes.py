"""What to do about a finding: a change to the request where there is one, and the engine's own setting.

vlmdiff sends every decoding value with each request, so a fix never says to send one that was sent.
"""

import json
import shlex
from itertools import pairwise
from typing import Any

from vlmdiff.diagnosis.case import Case, ColumnEvidence, Symptom
from vlmdiff.diagnosis.differences.pixels import NORMALISE
from vlmdiff.diagnosis.differences.resize import reference_options
from vlmdiff.diagnosis.explain import model_fixes, own_chat, repeats
from vlmdiff.diagnosis.explain.remedies import Advice
from vlmdiff.diagnosis.explain.sentences import settings
from vlmdiff.inputs.conversation import Conversation, Message, TextPart
from vlmdiff.schema.differences import Difference
from vlmdiff.schema.findings import Cause
from vlmdiff.schema.remedies import Remedy
from vlmdiff.sentences import Sentence, joined, say

_ENGINE_ADVICE: dict[Cause, str] = {
    "truncation": say("Raise the server's context length, and turn its truncation off."),
    "image_order": say("Use a chat template that keeps every part of a message in its place."),
    "chat_template": say("Have the server use the model's own chat template, with no default system prompt."),
    "tokenizer": say("Load the same tokenizer files in both."),
    "image_size": say("Give the server's image processor {value}."),
    "image_pixels": say("Load the image as the reference does."),
    "video": say(
        "Give both the same number and size of frames, or pick the frames yourself and send a video of only "
        "those."
    ),
    "stale_cache": say("Turn off the server's prefix and image caches, or key them by the image's bytes."),
    "sampling": say("Remove the temperature that the server or its wrapper forces."),
    "decoding": say("Set {value} in the server's own defaults, or in generation_config.json."),
    "stop_tokens": say("Send stop_token_ids={value}, or add it to eos_token_id in generation_config.json."),
    "structured_output": say("Drop response_format, and ask for JSON in the prompt."),
    "detokenization": say("Have it decode the whole answer at once, with {value}."),
}
"""For an adapter that has no advice of its own."""
_SAME_LOADING = say(
    "Remove whatever changes the image before the engine's processor, and use the same one in both."
)
_SAME_FILTER = say("Give its image processor the `resample` value of the model's preprocessor_config.json.")
_PLAIN_PNG = say(
    "Send both engines an upright 8-bit RGB PNG: ImageOps.exif_transpose(image), pasted on white. In "
    'vlmdiff.toml, that is overrides.images = ["normalise"] on both backends.'
)
_SAME_SYSTEM = say("Send the same system message to both, so that neither adds its own.")
_ONE_TEXT = say("Send text parts that follow each other as one, since a server can join them in its own way.")
_NO_STRAY_STOPS = say("Remove the stop token or stop string that the server or its wrapper adds.")
_RIGHT_PARSER = say(
    "Check that the server's reasoning parser and tool-call parser are those for this model. Some lose or "
    "repeat text only when they stream. Without them, it returns the whole text."
)
_WHOLE_FIX = {
    "parser_lost_text": _RIGHT_PARSER,
    **dict.fromkeys(("parser_added_text", "parser_moved_text", "parser_other_calls"), _RIGHT_PARSER),
    "other_tools": say("Have the server describe tools with the model's own chat template."),
    "strings_dropped": say('Send content as [{"type": "text", "text": ...}], not as a string.'),
    "merged_system": say(
        "Put the system message's text in the first user message for both, or give the server a template "
        "with a system turn."
    ),
    "dropped_messages": say("Have the server, or its wrapper, render every message of the conversation."),
    "extra_images": say("Insert each image once. A wrapper and the template may each add a placeholder."),
    "other_image_order": say("Send one image in each message, or have the server keep the images in order."),
    "file_decoding": say(
        "Decode the file yourself and send it as an RGB PNG, or have the server use the reference's image "
        "library."
    ),
    "other_pixels": _SAME_LOADING,
    "pixel_values": _SAME_LOADING,
    "hidden_pixels": say("Have it show its pixels: let vlmdiff launch it, or use a script backend."),
    "hidden_prompt": say("Have it show its prompt: let vlmdiff launch it, or use a script backend."),
    "no_antialiasing": say("Have it resize with Pillow, or with antialias=True in torch."),
    **repeats.FIXES,
    "sampling_asked": say("Set temperature to 0."),
    "end_held_back": say("Turn off ignore_eos and any minimum length (min_tokens) that the server sets."),
    "ran_past_string": say(
        "Cut the answer at the stop string yourself, or send a stop token ID in its place."
    ),
    "stray_stop": _NO_STRAY_STOPS,
    "other_stops": _NO_STRAY_STOPS,
    "invalid_json": say("Turn on the server's grammar backend, or validate its answers yourself."),
    "forced_json": say("Remove the response_format that the server or its wrapper adds."),
    "edge_whitespace": say(
        "Have it return the decoded text untrimmed, or trim both texts before comparing them."
    ),
    "broken_characters": say(
        "Hold a token back from the stream until it completes a character, or ask with stream=false."
    ),
    "other_text": say("Have it decode the whole answer at once, or decode the output IDs yourself."),
    "hidden_specials": say("Send skip_special_tokens=false."),
    "not_repeatable": say("Compare again with no other traffic on the server, and then with its caches off."),
}
_OVERRIDES: dict[Cause, tuple[str, ...]] = {
    "chat_template": ("system", "chat_template", "messages"),
    "image_order": ("messages",),
    "truncation": ("messages",),
    "image_size": ("processor", "images"),
    "image_pixels": ("images", "processor"),
    "stop_tokens": ("ignore_eos", "stop_token_ids", "decoding"),
    **dict.fromkeys(("sampling", "decoding", "structured_output", "detokenization"), ("decoding",)),
}
_REPAIRED_BY_DOING_THE_SAME = ("image_step", "reference_image_step", "added_system", "other_default_system")
"""The repair swaps the channels back, or gives the others that prompt. An override like it is the cause."""


def advice(case: Case, symptom: Symptom) -> tuple[Advice, ...]:
    if of_its_chat := own_chat.fix(case, symptom):
        return (of_its_chat,)
    at_fault = case.candidate
    if symptom.difference.kind == "reference_image_step" and case.reference:
        at_fault = case.reference
    return _in_the_config(case, at_fault, symptom), *_advice(case, at_fault, symptom)


def _in_the_config(case: Case, column: ColumnEvidence, symptom: Symptom) -> str:
    """A backend's own overrides have the last word, so no other fix works while one of them is the cause."""
    overrides = column.result.config.get("overrides", {})
    other: dict[str, Any] = next(
        (one.result.config.get("overrides", {}) for one in case.columns if one is not column), {}
    )
    is_a_cure = symptom.repair and symptom.difference.kind not in _REPAIRED_BY_DOING_THE_SAME
    repair = symptom.repair.model_dump(mode="json") if symptom.repair and is_a_cure else {}
    named = (key for key in _OVERRIDES.get(symptom.cause, ()) if key in overrides)
    keys = [f"overrides.{key}" for key in named if overrides[key] not in (repair.get(key), other.get(key))]
    if not keys or not symptom.decisive:
        return ""
    return say(
        "This backend's config sets {keys}: remove that. If the difference stays:", keys=joined(keys, " and ")
    )


def _filled(advice: Advice, value: object) -> Advice:
    """`{value}` is for a sentence, and `{json}` for a command line."""
    values = {
        "value": settings(value) if isinstance(value, dict) else value,
        "json": shlex.quote(json.dumps(value)),
    }
    if isinstance(advice, Remedy):
        return advice.replace(add=tuple(say(line, **values) for line in advice.add))
    return advice.format(**values) if isinstance(advice, Sentence) else advice


def _advice(case: Case, column: ColumnEvidence, symptom: Symptom) -> tuple[Advice, ...]:
    d, asked = symptom.difference, case.candidate.decoding

    def engine(value: object = "", cause: Cause = symptom.cause) -> Advice:
        if cause == "chat_template" and (asked.tools or asked.chat_template_kwargs):
            own = column.fixes.get(cause)
            if isinstance(own, Remedy) and own.add:  # a template that is written out has neither
                return _ENGINE_ADVICE[cause]
        return _filled(column.fixes.get(cause, _ENGINE_ADVICE[cause]), value)

    def although(sent: dict[str, Any]) -> tuple[Advice, ...]:
        return _on_the_server(column, sent) or (
            say("The request already has {sent}.", sent=settings(sent)),
            engine(sent),
        )

    if own := column.fixes.get(f"{d.kind}:{d.name}"):
        return (own,)
    if symptom.repair == NORMALISE:
        return (_PLAIN_PNG,)
    if d.kind == "invalid_json" and column.lacks("json_mode"):
        return (engine(),)
    if d.kind == "hidden_pixels" and column.fixes:
        return (engine(),)
    if d.kind in _WHOLE_FIX:
        return (_WHOLE_FIX[d.kind],)
    if symptom.cause == "model":
        return model_fixes.advice(case, symptom)
    match d.kind:
        case "message_step" if d.name == "newline_between_parts" and _has_texts_apart(column):
            return (_ONE_TEXT,)
        case "prompt_whitespace" | "other_prompt" if _has_texts_apart(column):
            return _ONE_TEXT, engine()
        case "added_system" | "unknown_system" | "no_default_system" | "other_default_system":
            if column.result.engine and column.result.engine.setup.system_prompt:
                return (
                    _system_advice(symptom),
                    say("It has a system prompt of its own."),
                    column.fixes.get("own_system", ""),
                )
            return _system_advice(symptom), engine()
        case "dropped_field":
            return say("The server must pass {name} on to a template that uses it.", name=d.name), engine()
        case "message_step" if d.name == "developer_as_system":
            return (say('Send the message with the role "system".'),)
        case "message_step" if d.name == "print_lists" and symptom.repair:
            return (say("Send assistant and system content as a string, not as a list."),)
        case "image_step" | "reference_image_step":
            is_set = "images" in column.result.config.get("overrides", {})
            steps = json.dumps(symptom.repair.images) if symptom.repair and not is_set else ""
            undo = steps and say(
                "Until then, overrides.images = {steps} on its backend undoes it.", steps=steps
            )
            return say("Remove that step from the code that loads the image for this engine."), undo
        case "prompt_length" if hidden := _room_for_a_system_prompt(case, d):
            return hidden, _SAME_SYSTEM, engine()
        case "prompt_edit" | "prompt_length":
            return (
                engine(),
                say("If it uses that already, the tokenizer does this:"),
                engine(cause="tokenizer"),
            )
        case "normalisation":
            wanted = settings(d.reference) if d.reference else say("the model's own image_mean and image_std")
            return (say("Give its image processor {wanted}, and rescale by 1/255 once.", wanted=wanted),)
        case "own_filter" | "image_fit" | "own_pipeline" | "resize_filter":
            general = _SAME_FILTER if d.kind == "resize_filter" else _SAME_LOADING
            return column.fixes.get("own_resizing", general), _native_size(symptom)
        case "resizing":
            native = _native_size(symptom) or say("Send the image at a size that the model takes as it is.")
            return native, say("Or remove any resize that comes before the server's image processor.")
        case "image_tokens" | "image_shape" | "size_step" | "dropped_options":
            before = say(
                "If the difference stays, remove any resize, crop or padding before its image processor."
            )
            if asked.mm_processor_kwargs:  # they may be private
                sizing: Advice = say("Give the server's image processor the request's mm_processor_kwargs.")
            elif options := reference_options(case):
                sizing = engine(options)
            else:
                sizing = column.fixes.get("own_size") or engine(say("the model's own size options"))
            is_its_own = isinstance(sizing, Remedy) and sizing.no_setting
            return sizing, "" if is_its_own else before, _native_size(symptom)
        case "other_frames" | "video_tokens":
            own = say(
                "On a transformers backend, processor = {do_sample_frames = true, fps = 2} sets its rate."
            )
            return engine(), own
        case "sampled":
            return say("The request already asks for greedy decoding."), engine()
        case "unsupported_setting" if "stop_token_ids" in d.reference:
            return (engine(d.reference["stop_token_ids"], "stop_tokens"),)
        case "unsupported_setting" | "ignored_setting" | "penalty_skips_prompt" | "penalty_meaning":
            return (say("Compare with {settings} on every engine.", settings=settings(d.candidate)),)
        case "non_greedy" if not d.reference:
            return (
                say(
                    "Remove any logit_bias, banned words or forced temperature from the server or its "
                    "wrapper."
                ),
            )
        case "other_setting" | "non_greedy":
            return although(d.reference)
        case "stopped_short":
            own = say(
                "The request already has max_tokens={limit}, so raise the engine's own cap.",
                limit=d.reference,
            )
            return own, say("If its context is full:"), engine(cause="truncation")
        case "ran_long":
            return (
                say(
                    "The request already has max_tokens={limit}. Have the engine's wrapper pass it on.",
                    limit=d.reference,
                ),
            )
        case "context_budget":
            return say("Send max_tokens={limit}, or make room.", limit=d.candidate), engine(
                cause="truncation"
            )
        case "ran_past_end" if not symptom.repair:
            return (
                say("The request already lists it in stop_token_ids. Add it to eos_token_id on the server."),
            )
        case "ran_past_end":
            return (engine([d.reference]),)
        case "kept_specials" | "stripped_specials" | "other_skip":
            return although({"skip_special_tokens": asked.skip_special_tokens})
    return (engine(),)


def _system_advice(symptom: Symptom) -> str:
    """The text is quoted only when it is a template's or vlmdiff's, and so cannot be private."""
    d: Difference = symptom.difference
    if d.name == "usual" or d.candidate == "":
        return say(
            "To get the same answer, send {message} first.",
            message=json.dumps({"role": "system", "content": d.candidate}),
        )
    return _SAME_SYSTEM


def _has_texts_apart(column: ColumnEvidence) -> bool:
    neighbours = (pair for message in column.conversation.messages for pair in pairwise(message.parts))
    return any(isinstance(one, TextPart) and isinstance(other, TextPart) for one, other in neighbours)


def _room_for_a_system_prompt(case: Case, d: Difference) -> str:
    """For a server that shows only its count of tokens: whether those too many can hold a system turn."""
    column = case.candidate
    if not column.vocabulary or column.conversation.system is not None:
        return ""
    shortest = Message(role="system", content=(TextPart(text="A"),))
    with_one = Conversation(messages=(shortest, *column.conversation.messages))
    plain, longer = column.render(column.conversation), column.render(with_one)
    if not (plain and longer):
        return ""
    turn = len(column.vocabulary.encode(longer)) - len(column.vocabulary.encode(plain))
    words = d.candidate - d.reference - turn + 1
    fits = d.candidate > d.reference and words > 1
    return (
        say("The count fits a hidden system prompt of about {words:,} tokens.", words=words) if fits else ""
    )


def _on_the_server(column: ColumnEvidence, wanted: dict[str, Any]) -> tuple[Advice, ...]:
    """For settings that this engine takes from its own config. Empty unless it has all of them there."""
    own = [_filled(column.fixes.get(f"setting:{name}", ""), value) for name, value in wanted.items()]
    remedies = [one for one in own if isinstance(one, Remedy)]
    if not remedies or len(remedies) < len(own):
        return ()
    return (remedies[0].replace(add=tuple(line for one in remedies for line in one.add)),)


def _native_size(symptom: Symptom) -> str:
    steps = symptom.repair.images if symptom.repair else ()
    resizes = any(step.startswith(("resize:", "max_side:", "min_side:", "square:")) for step in steps)
    return (
        say("Resize the image for both first: overrides.images = {steps}.", steps=json.dumps(steps))
        if resizes
        else ""
    )
