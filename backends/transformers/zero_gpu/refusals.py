"""Why ZeroGPU gave no GPU, in plain words. `spaces` tells the cases apart only by their messages."""

import logging
import re

import gradio as gr

from vlmdiff.sentences import joined, say

log = logging.getLogger(__name__)

_MORE = say("Hugging Face gives more to those who are logged in there, and most to PRO accounts.")
_KNOWN = (
    (
        r"\((?P<needed>\d+)s requested vs\. (?P<left>-?\d+)s left\)\. Try again in (?P<wait>[^.]+)",
        joined(
            [
                say(
                    "Your daily ZeroGPU quota is too low: this needs {needed} s of it, and {left} s are "
                    "left. It is renewed in {wait}."
                ),
                _MORE,
            ]
        ),
    ),
    (r"runs limit", joined([say("You have used ZeroGPU as many times as it allows for now."), _MORE])),
    (
        r"Space app has reached its GPU limit",
        say(
            "This request came with no quota token, and the Space's own ZeroGPU quota is used up. Start it "
            "again from the Space's page on huggingface.co."
        ),
    ),
    (
        r"duration \((?P<n>\d+)s\) is larger",
        say("ZeroGPU does not lend you a GPU for {n} s at once. Lower max_tokens."),
    ),
    (
        r"credits allocated",
        say("Your other work on ZeroGPU holds your credits. Try again when it has ended."),
    ),
    (
        r"Expired ZeroGPU proxy token",
        say("The quota token that came with this work has expired. Start it again, which sends a new one."),
    ),
    (r"No GPU was available", say("ZeroGPU has no GPU free at the moment. Try again in a minute.")),
    (
        r"GPU task aborted",
        say("ZeroGPU took the GPU back before the work was done. Lower max_tokens, or use smaller images."),
    ),
)


def explain_refusal(error: Exception) -> str:
    said = str(error.message) if isinstance(error, gr.Error) else type(error).__name__
    for pattern, sentence in _KNOWN:
        if found := re.search(pattern, said):
            return sentence.format(**found.groupdict())
    log.error("ZeroGPU failed", exc_info=error)
    return say("ZeroGPU failed ({said}). The details are in the Space's log.", said=said)
