"""What an adapter's declarations mean for one job."""

from collections.abc import Mapping
from typing import Any

from vlmdiff.inputs.decoding import EXTRAS, Support
from vlmdiff.schema.job import Job
from vlmdiff.sentences import say

_NOT_DECLARED = Support(how="unsupported", note=say("It cannot take this field, and answered without it."))
_AS_PROCESSOR = "mm_processor_kwargs"
"""Where it is not declared by that name, it goes with the `processor` options."""


def support_for(declared: Mapping[str, Support], job: Job, processor: object) -> dict[str, Support]:
    """For every setting, and for the overrides and extras that are in use."""
    extras = job.decoding.extras
    in_use = {name: name in extras for name in EXTRAS} | {
        "chat_template": job.chat_template,
        "processor": processor,
        "ignore_eos": job.ignore_eos,
    }
    if _AS_PROCESSOR in extras and _AS_PROCESSOR in declared:
        in_use["processor"] = job.processor
    absent = {name: _NOT_DECLARED for name in extras if name != _AS_PROCESSOR or "processor" not in declared}
    return absent | {name: how for name, how in declared.items() if in_use.get(name, True)}


def extras_taken(declared: Mapping[str, Support], job: Job) -> dict[str, Any]:
    extras = job.decoding.extras.items()
    return {name: value for name, value in extras if declared.get(name, _NOT_DECLARED).how != "unsupported"}
