"""The faults planted on SmolVLM: the calibration half, then the held-out half."""

import re

from benchmarks.fault_zoo import scenes as s
from benchmarks.fault_zoo.planting import (
    Specimen,
    decoding,
    fault,
    image,
    messages,
)
from tests.support.altered import default_system, rewritten_prompt
from vlmdiff.runtime.backend import Vocabulary
from vlmdiff.transforms.overrides import Overrides


def smolvlm_faults(vocabulary: Vocabulary) -> tuple[list[Specimen], list[Specimen]]:
    first = [
        fault("empty system message", "chat_template", "hf", s.real("coffee.png"), default_system("")),
        fault(
            "bilinear resize",
            "image_pixels",
            "hf",
            s.real("astronaut.png"),
            Overrides(processor={"resample": 2}),
        ),
        fault("hidden resize", "image_size", "hf", s.real("coffee.png"), image("max_side:224")),
        fault(
            "hidden repetition penalty",
            "decoding",
            "hf",
            s.real("rocket.jpg"),
            decoding(repetition_penalty=1.3),
        ),
        fault("temperature not honoured", "sampling", "hf", s.real("table"), decoding(temperature=1.0)),
    ]
    second = [
        fault(
            "BOS twice",
            "chat_template",
            "hf",
            s.real("chelsea.png"),
            rewritten_prompt(lambda p: f"{vocabulary.bos}{p}"),
        ),
        fault(
            "printed list",
            "chat_template",
            "vllm",
            s.real_follow_up("chelsea.png", "A cat."),
            messages("print_lists"),
        ),
        fault("JPEG re-encode", "image_pixels", "vllm", s.real("motorcycle_left.png"), image("jpeg:75")),
        fault("EXIF ignored", "image_pixels", "vllm", s.real_sideways("chelsea.png"), image("ignore_exif")),
        fault("hidden resize", "image_size", "vllm", s.real("motorcycle_left.png"), image("max_side:336")),
        fault(
            "hidden frequency penalty", "decoding", "vllm", s.real("sign"), decoding(frequency_penalty=1.5)
        ),
        fault(
            "temperature not honoured", "sampling", "vllm", s.real("chelsea.png"), decoding(temperature=0.9)
        ),
        fault(
            "punctuation lost",
            "detokenization",
            "vllm",
            s.real("sign"),
            garble=lambda t: re.sub(r'[".,]', "\ufffd", t.text),
        ),
        fault("4-bit weights", "model", "hf 4-bit", s.real("chelsea.png")),
        fault(
            "newline and BGR",
            "chat_template image_pixels",
            "hf",
            s.real("motorcycle_left.png"),
            messages("newline_between_parts"),
            image("bgr"),
        ),
    ]
    return first, second
