"""What a backend can show of the inside of its model. docs/diagnosis.md has the method."""

from collections.abc import Sequence
from typing import IO, Any, Literal, NamedTuple, Protocol

from vlmdiff.schema.findings import BlockError
from vlmdiff.schema.job import Job
from vlmdiff.schema.steps import Precision, Scored
from vlmdiff.values import Value

Part = Literal["vision", "projector", "features", "embedding", "positions", "language"]
"""`features` is the vision model and the projector together, where the two could not be told apart."""


class Fingerprint(Value):
    """Of one weight, as a matrix."""

    rows: int
    """Those that are not all zeros, as padding is."""
    width: int
    sums: tuple[float, ...]
    squares: float


class Loaded(Value):
    config: dict[str, Any] = {}
    """The resolved config, under dotted keys."""
    facts: dict[str, str] = {}
    weights: dict[str, Fingerprint] = {}


class Layer(Value):
    """A language layer's largest errors. Each is 0 where it is within rounding."""

    kind: str
    """Layers of one kind share a mask, positions and a cache."""
    prompt: float
    steps: float
    first_token: float
    normed: float
    """In what its attention is given."""
    attention: float | None = None
    """In what its attention gives. None when that was not recorded."""
    attention_floors: float = 0
    attends_wrongly_at_once: bool = False
    """In the first two decode steps."""


class Block(BlockError):
    part: Part
    modules: tuple[str, ...] = ()
    overflows: bool = False
    layer: Layer | None = None


class Head(Value):
    name: str = ""
    modules: tuple[str, ...] = ()
    before_logits: bool = False
    """One of those was seen to give another output."""


class Measured(Value):
    blocks: tuple[Block, ...]
    head: Head
    logits: tuple[tuple[tuple[int, float], ...], ...]
    """At each position of the answer, the likeliest logprobs as they left the engine's head."""
    other_positions: float
    """The share of tokens that have another position ID."""
    other_angles: float
    """The largest difference in a rotary cosine or sine, for the same position IDs."""
    vision_depths: tuple[int, int] | None = None
    """The reference's count of vision blocks and the engine's, if they differ in a way that matters."""


class Bisection(NamedTuple):
    measured: Measured
    scored: dict[str, Sequence[Scored]]
    """The answer's replay in each pass: `exact`, `rounded`, `swapped`, `imitated` and `without PART`."""


class Forced(NamedTuple):
    token_ids: Sequence[int]
    candidates: Sequence[Sequence[int]]
    precision: Precision
    prompt_length: int
    image_positions: Sequence[int]


class Recorded(Protocol):
    """A backend whose capabilities include `record`. It also honours a Job's `recording`."""

    async def loaded(self) -> Loaded: ...


class Bisecting(Recorded, Protocol):
    """A backend whose capabilities include `bisect`. It also honours a Job's `config`."""

    async def bisect(self, job: Job, forced: Forced, recording: IO[bytes]) -> Bisection: ...
