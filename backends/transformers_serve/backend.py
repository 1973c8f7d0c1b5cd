"""`transformers serve`. It refuses every field that OpenAI's API lacks, but for its generation_config."""

import json

from backends.chat.known import SEND_A_PLAIN_PNG, KnownServerBackend, different, unsupported
from backends.chat.refusals import Fields
from vlmdiff.inputs.decoding import SETTINGS, Support
from vlmdiff.runtime.backend import Capabilities
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import EVIDENCE
from vlmdiff.sentences import joined, say

_IN_GENERATION_CONFIG = ("top_k", "min_p", "repetition_penalty")
_NO_FIELD = unsupported(say("transformers serve ignores or refuses this field."))
_IN_FILES = unsupported(say("Only the model's own files set it."))
_FIXES = {
    "chat_template": say(
        "Check chat_template.jinja in the served model, and --chat-template-kwargs. The server turns string "
        "content into a list."
    ),
    "image_order": say("Check chat_template.jinja in the served model."),
    "image_size": say("Set {value} in the served model's processor_config.json or preprocessor_config.json."),
    "image_pixels": joined([say("Serve with the reference's version of transformers."), SEND_A_PLAIN_PNG]),
    "tokenizer": say("Serve the same MODEL@REVISION, with the same version of transformers."),
    "truncation": say("Raise --max-model-len."),
    "stale_cache": say("Start the server without --continuous-batching."),
    "model": say("Try it with no --quantization, and with another --attn-implementation."),
    "sampling": say("Set do_sample to false in the served model's generation_config.json."),
    "decoding": say("Set {value} in the served model's generation_config.json."),
    "stop_tokens": say("Add {value} to eos_token_id in the served model's generation_config.json."),
    "structured_output": say("transformers serve ignores response_format. Ask for JSON in the prompt."),
    "detokenization": say(
        "transformers serve has no {value}: it keeps special tokens. Remove them yourself."
    ),
}


class TransformersServeBackend(KnownServerBackend):
    capabilities = Capabilities(
        title="transformers serve",
        settings=dict.fromkeys((*SETTINGS, "tools", "chat_template_kwargs", "logit_bias"), Support())
        | dict.fromkeys(("presence_penalty", "stop_token_ids", "ignore_eos"), _NO_FIELD)
        | dict.fromkeys(("json_mode", "json_schema", "tool_choice", "n"), _NO_FIELD)
        | dict.fromkeys(("chat_template", "processor", "mm_processor_kwargs"), _IN_FILES)
        | {
            "frequency_penalty": different(say("It is read as a repetition_penalty of 1 plus its value.")),
            "stop": Support(
                note=say("Left out if the server fails on it, as 5.27 does for a model with images.")
            ),
            "skip_special_tokens": different(say("transformers serve has no such field, and may keep them.")),
        },
        fixes=_FIXES,
    )
    withheld = dict.fromkeys(
        EVIDENCE,
        say(
            "transformers serve returns only text and counts. A transformers backend without a url shows it "
            "all."
        ),
    )
    evidence_fields: Fields = {}
    optional_fields = frozenset({"stop"})

    def fields(self, job: Job) -> Fields:
        fields = super().fields(job)
        generation = {name: fields.pop(name) for name in _IN_GENERATION_CONFIG}
        del fields["skip_special_tokens"]
        generation["do_sample"] = job.decoding.temperature > 0  # a temperature alone does not turn it on
        if not fields["frequency_penalty"]:  # even 0 would replace the repetition penalty
            del fields["frequency_penalty"]
        own = fields.get("generation_config") or {}
        own = json.loads(own) if isinstance(own, str) else own
        return fields | {"generation_config": json.dumps(own | generation)}
