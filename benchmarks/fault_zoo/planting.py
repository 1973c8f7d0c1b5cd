"""A specimen, and short ways to plant a fault in one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from benchmarks.fault_zoo import scenes as s
from tests.support.altered import cache_keyed_by, rewritten_ids
from vlmdiff.runtime.backend import Vocabulary
from vlmdiff.schema.findings import Cause
from vlmdiff.schema.trace import Trace
from vlmdiff.transforms.overrides import Overrides

Faults = Callable[[], list[Any]]
BRIEF, HELPFUL, BOX = "Be brief.", "You are a helpful assistant.", "Locate the shape."


@dataclass
class Specimen:
    name: str
    causes: tuple[Cause, ...]
    """Empty for a clean comparison."""
    engine: str
    scene: s.Scene
    faults: Faults = list
    """Made afresh for each run, since a cache remembers."""
    request_fields: dict[str, Any] = field(default_factory=dict)
    garble: Callable[[Trace], str] | None = None


def fault(name: str, causes: str, engine: str, scene: s.Scene, *faults: Any, **options: Any) -> Specimen:
    return Specimen(name, tuple(causes.split()), engine, scene, lambda: list(faults), **options)  # type: ignore[arg-type]


def image(*steps: str) -> Overrides:
    return Overrides(images=steps)


def messages(*steps: str) -> Overrides:
    return Overrides(messages=steps)


def decoding(**settings: Any) -> Overrides:
    return Overrides(decoding=settings)


def area(least: int, most: int) -> Overrides:
    return Overrides(processor={"size": {"shortest_edge": least, "longest_edge": most}})


def stale(name: str, engine: str, scene: s.Scene, earlier: s.Scene, key: Callable[..., object]) -> Specimen:
    held = (next(earlier[0].conversation.images()), earlier[1])
    return Specimen(name, ("stale_cache",), engine, scene, lambda: [cache_keyed_by(key, held)])


def by_text(job: Any, _: Any) -> object:
    return tuple(message.text for message in job.conversation.messages)


def by_size(_: Any, part: Any) -> object:
    return part.width, part.height


def split_up(vocabulary: Vocabulary, word: str) -> Any:
    """The word's token as two, which spell the same."""
    (whole,), halves = vocabulary.encode(word), vocabulary.encode(word[:3]) + vocabulary.encode(word[3:])
    return rewritten_ids(
        lambda ids: [one for token in ids for one in (halves if token == whole else [token])]
    )


def cut_at(vocabulary: Vocabulary, word: str) -> Overrides:
    return Overrides(stop_token_ids=tuple(vocabulary.encode(word)))


IGNORE_EOS = Overrides(ignore_eos=True)
SHOW_SPECIALS = {"ask_for": BOX, "skip_special_tokens": False}
