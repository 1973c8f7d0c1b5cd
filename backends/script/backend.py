"""The user's own function, in a vlmdiff worker."""

import ast
from contextlib import suppress
from pathlib import Path
from typing import Any

from backends.worker_backend import BY_REPEATING, OVERRIDES, WorkerBackend
from vlmdiff.config.backend import BackendConfig
from vlmdiff.inputs.decoding import EXTRAS, SETTINGS, Support
from vlmdiff.runtime.backend import Capabilities, Vocabularies
from vlmdiff.schema.trace import EVIDENCE
from vlmdiff.sentences import say

_UNDECLARED = Support(how="unsupported", note=say("Not in the script's SETTINGS."))
_UNREAD = Support(how="unsupported", note=say("Unknown until the script loads."))
_DECLARABLE = (*SETTINGS, *OVERRIDES, *(name for name in EXTRAS if name not in ("mm_processor_kwargs", "n")))


class ScriptBackend(WorkerBackend):
    capabilities = Capabilities(
        title=say("the script"),
        evidence=dict.fromkeys(EVIDENCE, say("if the script gives it")),
        settings=dict.fromkeys(_DECLARABLE, _UNREAD) | {"n": BY_REPEATING},
        fixes={
            "chat_template": say(
                "Build the script's prompt with the model's own template, from every message."
            ),
            "image_order": say("Keep each image at its place among the message's parts in the script."),
            "image_size": say("Give the script's processor the same size options: {value}."),
            "image_pixels": say(
                "Load images in the script as the reference does: orientation, alpha, RGB order."
            ),
            "tokenizer": say(
                "Load the script's tokenizer from the same model, and check add_special_tokens."
            ),
            "truncation": say("Do not truncate the prompt in the script."),
            "stale_cache": say(
                "Turn off any prefix cache in the script, or the engine that it calls. Key any cache in the "
                "script by the image's bytes, not its path or the text."
            ),
            "model": say("Look at how the script loads the model and calls it."),
            "sampling": say("Decode greedily in the script when the temperature is 0."),
            "decoding": say("Pass it on to the script's engine: {value}."),
            "stop_tokens": say("Have the script stop at the token IDs {value}."),
            "structured_output": say("Drop the script's JSON constraint, and ask for JSON in the prompt."),
            "detokenization": say("Decode the whole answer at once in the script, with {value}."),
        },
    )

    def __init__(self, name: str, config: BackendConfig, vocabularies: Vocabularies | None = None) -> None:
        super().__init__(name, config)
        # A run chooses its reference before any script has been loaded.
        self.capabilities = self.capabilities.replace(score=_defines_score(config.script))

    def _on_ready(self, state: dict[str, Any]) -> None:
        declared = {name: Support.model_validate(claim) for name, claim in state["declared"].items()}
        self.capabilities = self.capabilities.replace(
            settings=self.capabilities.settings | dict.fromkeys(_DECLARABLE, _UNDECLARED) | declared,
            score="score" in state["methods"],
        )

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"declarable": list(_DECLARABLE)}


def _defines_score(script: str | None) -> bool:
    with suppress(OSError, SyntaxError, ValueError):  # the worker reports these
        body = ast.parse(Path(script or "").read_bytes()).body
        return any(isinstance(node, ast.FunctionDef) and node.name == "score" for node in body)
    return False
