"""A model's tokenizer as a golden file holds it. A chat template is code, so only what it wrote is kept."""

import json
import math
from typing import Any

from backends.vocabulary import ModelVocabulary, Tokens, pixel_limits
from vlmdiff.batches.golden.format import ModelFacts, rendering_key
from vlmdiff.errors import InputError
from vlmdiff.inputs.conversation import Conversation
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.sentences import say

_MOST_GROWTH = 64
"""Times its length that a tokenizer's replacements may make a text."""


def facts_of(vocabulary: ModelVocabulary, renderings: dict[str, str]) -> ModelFacts:
    settings = vocabulary.image_processor.items()
    return ModelFacts(
        model_type=vocabulary.model_type,
        bos=vocabulary.bos,
        image_token_ids=tuple(sorted(vocabulary.image_token_ids)),
        end_ids=tuple(sorted(vocabulary.end_ids)),
        image_processor={name: value for name, value in settings if not {"/", "\\"} & set(repr(value))},
        renderings=renderings,
    )


class RecordedVocabulary(Tokens):
    def __init__(self, source: str, facts: ModelFacts) -> None:
        try:
            super().__init__(source)
            steps = (self._tokenizer.normalizer, self._tokenizer.decoder)
            growth = math.prod(_growth(json.loads(step.__getstate__())) for step in steps if step)
        except BaseException:  # tokenizers raises plain Exception, and its panics are not even that
            raise InputError(
                say("The golden file's tokenizer cannot be read. Record the file again.")
            ) from None
        if growth > _MOST_GROWTH:
            raise InputError(say("The golden file is refused: its tokenizer would blow a text up."))
        self.model_type, self.bos, self.image_processor = facts.model_type, facts.bos, facts.image_processor
        self.image_token_ids, self.end_ids = frozenset(facts.image_token_ids), frozenset(facts.end_ids)
        self.pixel_limits, self._renderings = pixel_limits(facts.image_processor), facts.renderings

    def render(
        self, conversation: Conversation, generation_prompt: bool = True, decoding: Decoding | None = None
    ) -> str | None:
        return self._renderings.get(rendering_key(conversation, generation_prompt, decoding))


def _growth(step: dict[str, Any]) -> int:
    inner = step.get("normalizers") or step.get("decoders") or ()
    return math.prod(map(_growth, inner)) * max(1, len(step.get("content") or step.get("prepend") or ""))


class GoldenVocabulary:
    """The golden file's, whatever model a server names. So no model's files are looked for."""

    def __init__(self, vocabulary: RecordedVocabulary | None) -> None:
        self._vocabulary = vocabulary

    async def get(self, model: str | None, revision: str | None = None) -> RecordedVocabulary | None:
        return self._vocabulary
