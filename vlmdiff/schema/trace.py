"""What one engine was given and what it produced, and how each piece is known."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from vlmdiff.inputs.conversation import ToolCall
from vlmdiff.inputs.decoding import Support
from vlmdiff.inputs.images import Sha256
from vlmdiff.schema.steps import Step
from vlmdiff.sentences import say
from vlmdiff.values import Said, Value, when_used

Provenance = Literal["engine", "reconstructed", "unavailable"]
EVIDENCE = {
    "prompt": say("rendered prompt"),
    "prompt_token_ids": say("prompt token IDs"),
    "pixels": say("pixels"),
    "settings": say("effective settings"),
    "token_ids": say("output token IDs"),
    "logprobs": "logprobs",
}
"""The fields of a Trace that have a provenance, with their names in prose."""

LOWEST_LOGPROB = -9999.0
"""Stands for minus infinity, which JSON cannot hold."""

SAYS_IT_RUNS = "the server says it runs"
"""The key in `EngineInfo.libraries` for a server that names another model than the config does."""

_QUANTISED_BELOW = 12
"""In bits for each weight. GGUF's Q8_0 takes 8.5, and F16 takes 16."""
_PLAIN_CACHES = ("auto", "float16", "bfloat16", "bf16", "float32")


class Tile(Value):
    sha256: Sha256
    width: int
    height: int


class Pixels(Value):
    """The model's pixel tensor as 8-bit PNG tiles: level 0 stands for `low`, 255 for `high`."""

    layout: Literal["tiles", "patches", "opaque"]
    """`opaque` is a tensor that cannot be rebuilt as a picture, and can only be compared."""
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    tiles: tuple[Tile, ...]
    exact: bool = True
    """False when the tensor's values lie between the levels, as in bfloat16, so that the tiles round them."""
    other_tensors: tuple[str, ...] = ()
    """What else the processor made for the model, which a replay cannot work out from another's tiles."""


class Frames(Value):
    """What the model was given of one video."""

    count: int
    width: int | None = None
    height: int | None = None
    indices: tuple[int, ...] | None = None
    """Of the file's frames, from 0."""
    matched: bool = False
    """The indices were reconstructed, by looking for the engine's frames in the file."""

    @property
    def size(self) -> tuple[int, int] | None:
        return (self.width, self.height) if self.width and self.height else None

    def differs_in_choice(self, other: "Frames") -> bool:
        return bool(self.indices and other.indices) and self.indices != other.indices


class Quantisation(Value):
    """As read from a checkpoint or a server."""

    name: str
    """Two engines with the same name are taken to have the same weights."""
    bits: int
    activation_bits: int | None = None
    """Set if the engine also rounds each layer's input."""
    source: Literal["checkpoint", "server"] = "server"


class Setup(Value):
    """What a server says about how it runs its model. None is for what it does not say.

    It points to a cause and chooses a fix. Unlike `Quantisation`, it never widens the floor.
    """

    weight_bits: float | None = None
    """For each weight of the language model, on average."""
    projector_bits: float | None = None
    """The same for the vision tower and the projector, where they have a file of their own."""
    kv_cache: str | None = None
    """Its type, in the engine's own word, such as `auto` or `fp8`."""
    adapters: int | None = None
    """How many it applies to every request."""
    system_prompt: bool | None = None
    """Whether it has one of its own, for a request that has none."""

    @property
    def quantised(self) -> tuple[Literal["weights", "projector", "kv_cache"], ...]:
        """The parts that it says are so."""
        coarse: dict[Literal["weights", "projector", "kv_cache"], bool] = {
            "weights": (self.weight_bits or _QUANTISED_BELOW) < _QUANTISED_BELOW,
            "projector": (self.projector_bits or _QUANTISED_BELOW) < _QUANTISED_BELOW,
            "kv_cache": self.kv_cache not in (None, *_PLAIN_CACHES),
        }
        return tuple(part for part, is_so in coarse.items() if is_so)


class EngineInfo(Value):
    engine: str
    version: str | None = None
    model: str | None = None
    """The hub name or folder. Columns with the same model are compared token by token."""
    revision: str | None = None
    dtype: str | None = None
    device: str | None = None
    libraries: dict[str, str] = {}
    quantised: Quantisation | None = when_used(None)
    provider: str | None = when_used(None)
    """Who answered, behind a router such as OpenRouter."""
    setup: Setup = when_used(Setup())

    @property
    def heading(self) -> list[str]:
        other = self.libraries.get(SAYS_IT_RUNS)
        model = f"{self.model} ({SAYS_IT_RUNS} {other})" if other else self.model
        about = (" ".join(filter(None, (self.engine, self.version))), model, self.dtype, self.device)
        more = (self.quantised and self.quantised.name, self.provider)
        return [part for part in (*about, *more) if part]


class Trace(Value):
    engine: EngineInfo | None = None
    text: str = ""
    reasoning: str = ""
    token_ids: tuple[int, ...] | None = None
    """Includes the token that stopped the answer, where the engine reports it."""
    logprobs: tuple[Step, ...] | None = None
    finish_reason: str | None = None
    stop_reason: int | str | None = None
    """The requested stop token or stop string that ended the answer; None for the model's own."""
    prompt: str | None = None
    """As rendered by the chat template, before image placeholders are expanded."""
    prompt_token_ids: tuple[int, ...] | None = None
    """As the model read them, with placeholders expanded."""
    prompt_token_count: int | None = None
    """Always the engine's own figure, never a reconstruction."""
    completion_token_count: int | None = None
    pixels: Pixels | None = None
    settings: dict[str, Any] | None = None
    """The values that the engine resolved, under Decoding's names and in its conventions."""
    support: dict[str, Support] = {}
    """For each setting, and each override in use."""
    provenance: dict[str, Provenance] = {}
    withheld: dict[str, Said] = {}
    """For missing evidence: why, and how to get it."""
    pieces: dict[int, str] = {}
    """The text of each token ID in this trace."""
    special_ids: tuple[int, ...] = ()
    image_token_ids: tuple[int, ...] = ()
    """The IDs that fill image positions in this engine's prompt."""
    raw_request: dict[str, Any] | None = None
    """With each image's SHA-256 in place of its bytes, and no credentials."""
    raw_response: str | None = None
    notes: tuple[Said, ...] = ()
    inputs_only: bool = False
    """The engine has no weights. It shows what a model would be given, and gives no answer."""
    tool_calls: tuple[ToolCall, ...] = when_used(())
    generated: str | None = when_used(None)
    """What its tokens spell, where the engine's parser split that into reasoning, text and tool calls."""
    other_answers: tuple[str, ...] = when_used(())
    """Those after the first, when the request's `n` asks for several."""
    frames: tuple[Frames, ...] = when_used(())
    """For each video, if the engine shows them."""
    video_token_ids: tuple[int, ...] = when_used(())
    was_busy: bool = when_used(False)
    """The server answered 429 or 503 before it took the request."""
    streamed: bool | None = when_used(None)
    """How a server's answer came. It is recorded only for a bare job."""

    @property
    def parsed(self) -> bool:
        return bool(self.reasoning or self.tool_calls) or self.generated is not None

    @property
    def whole_text(self) -> str:
        return self.text if self.generated is None else self.generated

    @property
    def said(self) -> str:
        """What a client gets: the text, then any tool calls."""
        return "\n".join(filter(None, (self.text, *map(str, self.tool_calls))))

    image_markers: tuple[str, ...] = when_used(())
    """What stands for each image in `prompt`, where a server writes that and not the model's placeholder."""

    def source(self, piece: str) -> Provenance:
        return self.provenance.get(piece, "unavailable")

    def seen(self, piece: str) -> bool:
        """Only evidence from the engine itself can show that two inputs agree or differ."""
        return self.source(piece) == "engine"


class Delta(NamedTuple):
    """The next piece of a streamed answer."""

    text: str = ""
    token_ids: tuple[int, ...] = ()
    steps: tuple[Step, ...] = ()
    reasoning: str = ""
    ids_from: Provenance = "engine"


@dataclass(frozen=True)
class Evidence:
    """Fields of the Trace. Dicts merge and notes add up; any other field replaces its value."""

    fields: dict[str, Any]
    blobs: dict[str, bytes] = field(default_factory=dict, repr=False)
    """The PNG bytes of the tiles in `pixels`."""


def observed(blobs: dict[str, bytes] | None = None, **fields: Any) -> Evidence:
    """Evidence that the engine reported for this very request. A field that is None is left out."""
    return _evidence("engine", fields, blobs or {})


def reconstructed(**fields: Any) -> Evidence:
    """Evidence worked out by vlmdiff."""
    return _evidence("reconstructed", fields, {})


def _evidence(source: Provenance, given: dict[str, Any], blobs: dict[str, bytes]) -> Evidence:
    present = {name: value for name, value in given.items() if value is not None}
    checked = Trace.model_validate(present)
    fields = {name: getattr(checked, name) for name in present}
    fields["provenance"] = {name: source for name in present if name in EVIDENCE} | checked.provenance
    return Evidence(fields, blobs)


Update = Delta | Evidence
ARRIVED = Evidence({})
"""An unstreamed answer has arrived. The engine has room for another while it is read."""


class TraceBuilder:
    """Accumulates a backend's updates into a Trace."""

    def __init__(self) -> None:
        self.blobs: dict[str, bytes] = {}
        self._fields: dict[str, Any] = {"provenance": dict.fromkeys(EVIDENCE, "unavailable")}
        self._growing: dict[str, list[Any]] = {"text": [], "reasoning": [], "token_ids": [], "logprobs": []}

    def add(self, update: Update) -> None:
        if isinstance(update, Delta):
            self._extend(update)
            return
        self.blobs |= update.blobs
        for name, value in update.fields.items():
            if name in self._growing:
                self._growing[name] = [value] if isinstance(value, str) else list(value)
            elif name == "notes":
                self._fields[name] = tuple(dict.fromkeys((*self._fields.get(name, ()), *value)))
            elif name in ("support", "provenance", "withheld", "pieces"):
                self._fields[name] = self._fields.get(name, {}) | value
            else:
                self._fields[name] = value

    def _extend(self, delta: Delta) -> None:
        growing, provenance = self._growing, self._fields["provenance"]
        growing["text"].append(delta.text)
        if delta.reasoning:
            growing["reasoning"].append(delta.reasoning)
        if delta.token_ids:
            growing["token_ids"] += delta.token_ids
            if provenance["token_ids"] != "reconstructed":
                provenance["token_ids"] = delta.ids_from
        if delta.steps:
            growing["logprobs"] += delta.steps
            provenance["logprobs"] = "engine"

    def fields(self) -> dict[str, Any]:
        growing = self._growing
        return self._fields | {
            "provenance": dict(self._fields["provenance"]),
            "text": "".join(growing["text"]),
            "reasoning": "".join(growing["reasoning"]),
            "token_ids": tuple(growing["token_ids"]) or None,
            "logprobs": tuple(growing["logprobs"]) or None,
        }

    def trace(self) -> Trace:
        return Trace().replace(**self.fields())
