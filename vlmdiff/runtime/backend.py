"""The protocols that an engine's adapter and a model's tokenizer implement."""

from collections.abc import AsyncGenerator, Sequence
from typing import Literal, Protocol

from vlmdiff.inputs.conversation import Conversation
from vlmdiff.inputs.decoding import Decoding, Support
from vlmdiff.runtime.relay import AppRequest, Relay
from vlmdiff.schema.findings import When
from vlmdiff.schema.job import Job
from vlmdiff.schema.remedies import Remedy
from vlmdiff.schema.steps import Precision, Scored
from vlmdiff.schema.trace import EngineInfo, Evidence, Update
from vlmdiff.transforms.resizing import Habit
from vlmdiff.values import Said, Value

Fixes = dict[str, Remedy | Said]


class Capabilities(Value):
    title: Said
    """The engine's name in a sentence."""
    evidence: dict[str, Said] = {}
    """Each piece of evidence that it can give, with any condition ("" for none)."""
    settings: dict[str, Support] = {}
    """For every decoding setting, and for `chat_template`, `processor` and `ignore_eos`.

    Also for each of the request's extras that it takes. One that is not here is not sent.
    """
    prepare: bool = False
    score: bool = False
    reroute: bool = False
    """Whether it is a mixture of experts, and a `Rerouting`."""
    transplant: bool = False
    """Whether it accepts a Job's `prompt`, `prompt_token_ids` and `pixels`."""
    fixes: Fixes = {}
    """How to correct a fault in this engine, under the keys that docs/diagnosis.md lists.

    Give a Remedy wherever the change can be stated exactly, and words only where it cannot.
    """
    model_fixes: dict[str, Fixes] = {}
    """By `model_type`: those that hold for one family alone. They take the place of `fixes`."""
    switches: dict[When, Remedy | Said] = {}
    """By a fault's condition: how to turn off the feature that brings it about. For a cache, `fixes` says."""
    habits: tuple[Habit, ...] = ()
    """The ways in which its own code may prepare images, from the likeliest. Diagnosis tries these first."""
    roundings: tuple[str, ...] = ()
    """Likewise, the ways in which it may round its weights, as mechanisms with their arguments."""
    bypass_caches: bool = False
    """Whether it honours all of a Job's `bypass_caches`."""
    mechanisms: tuple[str, ...] = ()
    """The names of those that apply to its model, for a Job's `mechanisms`."""
    variations: tuple[str, ...] = ()
    """Likewise, for a Job's `variations`."""
    record: bool = False
    bisect: bool = False
    """Whether it is `Recorded`, and `Bisecting`, of runtime/inside.py."""


class BackendStatus(Value):
    state: Literal["stopped", "installing", "starting", "ready", "failed"]
    detail: Said = ""
    """Progress, or one sentence on what failed and what to do."""
    info: EngineInfo


class Backend(Protocol):
    """One engine process or server. Its methods raise EngineError, whose message says what to do."""

    @property
    def capabilities(self) -> Capabilities: ...

    @property
    def concurrency(self) -> int:
        """How many requests it should be sent at once."""

    @property
    def is_server(self) -> bool:
        """Whether it speaks OpenAI's protocol itself, and so can `relay`."""

    def status(self) -> BackendStatus:
        """The last known state, without I/O."""

    def log(self) -> str:
        """The end of the engine's log, without secrets."""

    async def ready(self) -> None:
        """Start it if need be, and wait until it can answer. Cancelling only stops the wait."""

    def stream(self, job: Job) -> AsyncGenerator[Update, None]:
        """Answer. Closing the generator stops the engine's work."""

    def relay(self, request: AppRequest) -> Relay: ...

    async def prepare(self, job: Job) -> Evidence:
        """The prompt, its IDs and the pixels for `job`, without running the model."""

    async def score(
        self, job: Job, token_ids: Sequence[int], candidates: Sequence[Sequence[int]], precision: Precision
    ) -> list[Scored]:
        """Force `token_ids` as the answer, computing in `precision`."""

    async def stalled(self) -> None:
        """A request timed out: restart the engine, if vlmdiff launched it."""

    async def close(self) -> None: ...


class Rerouting(Protocol):
    async def reroute(
        self, job: Job, token_ids: Sequence[int], candidates: Sequence[Sequence[int]], precision: Precision
    ) -> list[Scored]:
        """Score in float32, with the other expert wherever rounding to `precision` could choose it."""


class Vocabulary(Protocol):
    """A model's tokenizer and chat template, read from its files without its weights."""

    @property
    def special_ids(self) -> frozenset[int]: ...

    @property
    def image_token_ids(self) -> frozenset[int]: ...

    @property
    def end_ids(self) -> frozenset[int]:
        """Tokens that end a turn according to any of the model's files, its template included."""

    @property
    def bos(self) -> str | None: ...

    @property
    def model_type(self) -> str:
        """As config.json has it."""

    @property
    def pixel_limits(self) -> dict[str, int]:
        """`min_pixels` and `max_pixels`, for a processor that bounds an image's area."""
        return {}

    def encode(self, text: str) -> list[int]:
        """Adds no special tokens of its own."""

    def decode(self, ids: Sequence[int], skip_special_tokens: bool) -> str: ...

    def piece(self, token_id: int) -> str:
        """A token's text; bytes that are only part of a character show as `\\xNN`."""

    def token_id(self, piece: bytes) -> int | None:
        """The token with these bytes, or with this spelling in the vocabulary file."""

    def spelled(self, spelling: str) -> int | None:
        """The token with exactly this spelling in the vocabulary file."""

    def render(
        self, conversation: Conversation, generation_prompt: bool = True, decoding: Decoding | None = None
    ) -> str | None:
        """Apply the model's chat template, with the tools and variables in `decoding`.

        None when it has none, or it refuses the conversation.
        """


class Vocabularies(Protocol):
    async def get(self, model: str | None, revision: str | None = None) -> Vocabulary | None:
        """None when the model's files cannot be had."""
