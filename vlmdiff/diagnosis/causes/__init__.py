"""One module for each cause. Adding a cause is one module, and a line in each list that it belongs in."""

from collections.abc import Callable, Iterable

from vlmdiff.diagnosis.case import Case, Hypothesis, Symptom
from vlmdiff.diagnosis.causes import (
    chat_template,
    decoding,
    detokenization,
    image_order,
    image_pixels,
    image_size,
    model,
    sampling,
    stop_tokens,
    structured_output,
    tokenizer,
    truncation,
)

OBSERVERS: tuple[Callable[[Case], Iterable[Symptom]], ...] = (
    truncation.observe,
    image_order.observe,
    chat_template.observe,
    tokenizer.observe,
    image_size.observe,
    image_pixels.observe,
    model.observe,
    sampling.observe,
    decoding.observe,
    stop_tokens.observe,
    structured_output.observe,
    detokenization.observe,
)
"""Each looks at the evidence and calls no model. A stale cache shows only in an experiment."""

HYPOTHESES: tuple[Callable[[Case], Iterable[Hypothesis]], ...] = (
    chat_template.hypotheses,
    image_order.hypotheses,
    truncation.hypotheses,
    image_pixels.hypotheses,
    image_size.hypotheses,
)
"""Each lists what an engine may have done to inputs that it hides."""
