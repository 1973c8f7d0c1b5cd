"""Faults in choosing tokens, stopping, and turning tokens into text."""

import re
from dataclasses import replace

from benchmarks.bug_reports.bodies import (
    COLOUR,
    LOCATE,
    WHERE,
    ask,
    follow_up,
    one_of,
)
from benchmarks.bug_reports.case import Case
from benchmarks.bug_reports.own_engine.engine import Answer, Engine, is_image, parts
from benchmarks.bug_reports.own_engine.settings import Settings
from benchmarks.bug_reports.own_engine.toy import Json


class PresenceAsRepetition(Engine):
    """presence_penalty plus 2 is used as the repetition penalty, so asking for none gives 2."""

    def settle(self, settings: Settings) -> Settings:
        return replace(
            settings, repetition_penalty=max(settings.presence_penalty + 2, 0.01), presence_penalty=0
        )


class PenaltyIgnored(Engine):
    """The repetition penalty is accepted and never reaches the sampler."""

    def settle(self, settings: Settings) -> Settings:
        return replace(settings, repetition_penalty=1)


class ZeroSamples(Engine):
    """Temperature 0 only skips the temperature step, and a token is still drawn at random."""

    def settle(self, settings: Settings) -> Settings:
        return replace(settings, temperature=settings.temperature or 1)


class ForcedLimit(Engine):
    """A request with an image is given a fixed token limit, whatever it asked for."""

    def answer(self, body: Json) -> Answer:
        pictured = any(is_image(part) for message in body["messages"] for part in parts(message))
        return super().answer(body | {"max_tokens": 6} if pictured else body)


class EndIgnored(Engine):
    """The loop does not check for the model's end token, and runs to the limit."""

    def ends(self, settings: Settings) -> list[int]:
        return settings.stop_token_ids


class StopsWithoutSpaces(Engine):
    """Stop strings are sought in tokens decoded one by one, which lose their leading spaces."""

    def find_stop(self, text: str, ids: list[int], settings: Settings) -> tuple[int, str] | None:
        joined = "".join(self.tokenizer.decode([token]).removeprefix(" ") for token in ids)
        return super().find_stop(text, ids, replace(settings, stop=[s for s in settings.stop if s in joined]))


class BoxesStripped(Engine):
    """Cleaning the text removes a box's special tokens and the coordinates between them."""

    def detokenize(self, ids: list[int], settings: Settings) -> str:
        text = re.sub(r"<\|box_start\|>.*?(<\|box_end\|>|$)", "", self.tokenizer.decode(ids))
        return re.sub(r"<\|\w+\|>", "", text) if settings.skip_special_tokens else text


class SpecialsAlwaysSkipped(Engine):
    """Special tokens are left out of the text even when the request wants them."""

    def settle(self, settings: Settings) -> Settings:
        return replace(settings, skip_special_tokens=True)


class SchemaDropped(Engine):
    """With no grammar backend set up, response_format is accepted and never enforced."""

    def settle(self, settings: Settings) -> Settings:
        return replace(settings, json_schema=None)


CASES = [
    Case(
        "schema-dropped",
        ask("red circle bottom left", COLOUR, response_format=one_of("red", "blue")),
        SchemaDropped,
        "NVIDIA/TensorRT#4855",
        ("structured_output",),
    ),
    Case(
        "presence-as-repetition",
        follow_up("red square top right", "Is it a circle?"),
        PresenceAsRepetition,
        "huggingface/text-generation-inference#1796",
        ("decoding",),
    ),
    Case(
        "penalty-ignored",
        follow_up("green triangle bottom right", WHERE, repetition_penalty=1.3),
        PenaltyIgnored,
        "llama-farm/llamafarm#818",
        ("decoding",),
    ),
    Case(
        "zero-samples",
        ask("green circle top right", "Tell me more."),
        ZeroSamples,
        "llama-farm/llamafarm#818",
        ("sampling",),
        ("decoding",),
    ),
    Case(
        "forced-limit",
        ask("yellow triangle top right"),
        ForcedLimit,
        "danny-avila/LibreChat#6485",
        ("decoding",),
    ),
    Case(
        "end-ignored",
        ask("yellow square bottom left"),
        EndIgnored,
        "turboderp-org/exllamav2#9",
        ("stop_tokens",),
    ),
    Case(
        "stops-without-spaces",
        ask("red triangle bottom right", stop=["the bottom"]),
        StopsWithoutSpaces,
        "openvinotoolkit/openvino.genai#1676",
        ("stop_tokens|decoding",),
    ),
    Case(
        "boxes-stripped",
        ask("green square bottom right", LOCATE),
        BoxesStripped,
        "jjang-ai/vmlx#196",
        ("detokenization",),
    ),
    Case(
        "specials-always-skipped",
        ask("cyan circle bottom left", LOCATE, skip_special_tokens=False),
        SpecialsAlwaysSkipped,
        "openvinotoolkit/model_server#4168",
        ("detokenization",),
        ("decoding",),
    ),
]
