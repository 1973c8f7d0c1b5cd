"""How one column's request differs from the shared one."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, field_validator

from vlmdiff.inputs.decoding import Decoding, TokenId
from vlmdiff.sentences import say
from vlmdiff.transforms import image_steps, message_steps
from vlmdiff.values import Value, when_used

Cache = Literal["prefix", "image"]


class Overrides(Value):
    system: str | Literal[False] | None = None
    """Replaces the system message; false removes it."""
    chat_template: str | None = None
    stop_token_ids: tuple[TokenId, ...] = ()
    """Added to the request's."""
    ignore_eos: bool = False
    """Do not stop at the model's own end tokens."""
    processor: dict[str, Any] = {}
    images: tuple[Annotated[str, AfterValidator(image_steps.check_step)], ...] = ()
    messages: tuple[Annotated[str, AfterValidator(message_steps.check_step)], ...] = ()
    decoding: dict[str, Any] = {}
    bypass_caches: tuple[Cache, ...] = when_used(())
    """Give the request keys that no entry of these caches has."""

    @field_validator("decoding")
    @classmethod
    def _known_settings(cls, settings: dict[str, Any]) -> dict[str, Any]:
        Decoding.parse(settings, say("not usable"))
        return settings

    def in_use(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)
