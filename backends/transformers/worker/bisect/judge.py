"""Which of a bisect's measurements are beyond rounding, and which modules they belong to."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ....workers.server import Json
from .passes import OVERFLOW, Errors, Passes
from .recording import Array, Key
from .taps import size_of

LOWEST_FLOOR = {"float32": 2e-5, "float16": 2e-4, "bfloat16": 1.6e-3}
"""Rounding a row once moves it this far. Float32 kernels agree to about 1e-6."""
_MANY_ROWS, _FEW_ROWS = 2.0, 2.0
"""A median of n rows is at fault above _MANY_ROWS + _FEW_ROWS / √n floors."""
_ONE_ROW = 6.0
"""One row is at fault above this many times the most that rounding moved any row."""
_SLIGHT, _NEGLIGIBLE = 4.0, 100.0
_DWARFS = 20.0
_REROUTED = 1e-4


class Reading(NamedTuple):
    error: float
    floor: float
    limit: float

    @property
    def excess(self) -> float:
        return self.error / self.floor / self.limit


@dataclass
class Checkpoint:
    """A block's output, or the input of a block that something other than a block has made."""

    key: Key
    part: str
    """`vision`, `projector`, `features` for both of those, `embedding` or `language`."""
    rows: Array
    reading: Reading
    modules: list[str]
    at_fault: bool
    facts: Json = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.name = self.modules[0] if self.modules else f"input of {self.key.name}.{self.key.number}"

    @property
    def floors(self) -> float:
        return self.reading.error / self.reading.floor

    def as_json(self) -> Json:
        figures = {"error": self.reading.error, "floor": self.reading.floor, "at_fault": self.at_fault}
        return {"name": self.name, "part": self.part, "modules": self.modules} | figures | self.facts


class Judge:
    def __init__(
        self, passes: Passes, floors: Errors, rerouted: Errors, precision: str, image: Array, prompt: int
    ) -> None:
        """`image` marks the language model's rows that are an image's. Those from `prompt` on are steps."""
        self._passes, self._layout, self._lowest = passes, passes.layout, LOWEST_FLOOR[precision]
        self._floors, self._rerouted, self._image = floors, rerouted, image
        self._steps = np.arange(len(image)) >= prompt

    def _read(self, key: Key, *groups: Array | None) -> Reading | None:
        """The worst of each group's median and of its single rows. A fault may touch only a few."""
        if key not in self._passes.errors:
            return None
        errors = np.concatenate(self._passes.errors[key])
        floors, rerouted = (
            np.concatenate(of[key]) if of.get(key) else np.zeros_like(errors)
            for of in (self._floors, self._rerouted)
        )
        floors = np.maximum(np.where(floors < OVERFLOW, floors, 0), self._lowest)
        # Where two experts nearly tie, rounding alone can change the row.
        usable = ~np.isnan(errors) & ((errors >= OVERFLOW) | ~(rerouted > _REROUTED))
        medians, singles = [], []
        for rows in (usable if group is None else usable & group for group in groups):
            if count := int(rows.sum()):
                limit = _MANY_ROWS + _FEW_ROWS / count**0.5
                medians.append(Reading(float(np.median(errors[rows])), float(np.median(floors[rows])), limit))
                singles.append(Reading(float(errors[rows].max()), float(floors[usable].max()), _ONE_ROW))
        worst = [max(readings, key=lambda one: one.excess) for readings in (medians, singles) if readings]
        if not worst:
            return None
        median, single = worst
        by_single = single.excess > (_DWARFS * median.excess if median.excess > 1 else 1)
        return single if by_single else median

    def _peak(self, key: Key, *groups: Array | None) -> float:
        """The largest error of those rows, or 0 if they are not at fault."""
        if not self._is_faulty(key, *groups):
            return 0.0
        errors = np.nan_to_num(np.concatenate(self._passes.errors[key]))
        return max(float(errors[slice(None) if rows is None else rows].max(initial=0)) for rows in groups)

    def _is_faulty(self, key: Key, *groups: Array | None) -> bool | None:
        reading = self._read(key, *groups)
        return reading and reading.excess > 1

    def checkpoints(self) -> list[Checkpoint]:
        found: list[Checkpoint] = []
        language, waiting = self._layout.language, list[str]()
        stacks = [key.name for key in self._passes.order if key.kind == "input" and key.name != language]
        has_vision = bool(stacks) and all(map(self._passes.stacks.get, stacks[:1]))
        for key in self._passes.order:
            if key.kind == "other" and not key.name.startswith(f"{self._layout.decoder}."):
                waiting.append(key.name)
            if key.kind == "side":
                found += self._side(key, found)
            if key.kind not in ("input", "output") or key not in self._passes.errors:
                continue
            before, waiting = (waiting, []) if key == Key("input", key.name) else ([], waiting)
            if key.name == language:
                found += self._in_language(key, before, stacks[0] if has_vision else "")
            else:
                modules = [f"{key.name}.{key.number}"] if key.kind == "output" else self.narrowed(before)
                found += self._checkpoint(key, "vision" if key.name == stacks[0] else "projector", modules)
        unfed = any(key.kind == "side" and key not in self._passes.errors for key in self._passes.order)
        inherits = unfed and any(one.at_fault and one.key == Key("input", language) for one in found)
        for one in found:  # a block just over its floor, beside one that is far over, is a kernel's rounding
            worst = max(other.floors for other in found if other.part == one.part)
            one.at_fault &= one.floors >= max(min(_SLIGHT, worst / _SLIGHT), worst / _NEGLIGIBLE)
            one.at_fault &= not (inherits and one.part == "language")
        return [one for one in found if one.at_fault or (one.modules and one.key.kind != "side")]

    def _side(self, key: Key, found: list[Checkpoint]) -> list[Checkpoint]:
        """A side input is made from the first layer's input, and by modules of its own."""
        order, peak = list(self._passes.order), self._peak(key, None)
        first = Key("input", key.name)
        sources = [
            one for one in found if one.key == first and self._peak(first, one.rows) * _DWARFS >= peak > 0
        ]
        earlier = (one for one in order[: order.index(first)] if one.kind == "other")
        own = [
            one.name
            for one in earlier
            if one.name.startswith(f"{self._layout.decoder}.") and self._is_faulty(one, None)
        ]
        part, modules = (sources[0].part, sources[0].modules) if sources else ("embedding", own[:1])
        sides = self._checkpoint(key, part, modules)
        for one in sides:
            one.name = f"side input of {key.name}.{key.number}"
        return sides

    def _checkpoint(self, key: Key, part: str, modules: list[str], *groups: Array) -> list[Checkpoint]:
        errors = np.concatenate(self._passes.errors[key])
        rows = np.logical_or.reduce(groups) if groups else np.ones(len(errors), bool)
        if (reading := self._read(key, *groups or (None,))) is None:
            return []
        facts = {"overflows": bool((errors[rows] >= OVERFLOW).any())}
        return [Checkpoint(key, part, rows, reading, modules, reading.excess > 1, facts)]

    def _in_language(self, key: Key, before: list[str], vision: str) -> list[Checkpoint]:
        image, steps = self._image, self._steps
        text = ~image & ~steps
        if key.kind == "input":
            makers = self.narrowed(before) if vision else []
            norms = makers and all(self._layout.is_vision_norm(name, vision) for name in makers)
            features = "vision" if norms else "projector" if vision else "features"
            words = ("language", []) if key.number else ("embedding", [self._layout.embedding])
            return self._checkpoint(key, features, makers, image) + self._checkpoint(key, *words, text, steps)
        found = self._checkpoint(key, "language", [f"{key.name}.{key.number}"], text, image, steps)
        for one in found:
            one.facts["layer"] = {
                "kind": self._layout.kind_of(key.number),
                "prompt": self._peak(key, text, image),
                "steps": self._peak(key, steps),
                "first_token": self._peak(key, np.arange(len(image)) == 0),
                "normed": self._peak(key._replace(kind="normed"), None),
            } | self._attention(key._replace(kind="attention"), text, image, steps)
        return found

    def _attention(self, key: Key, *groups: Array) -> Json:
        errors = np.concatenate(self._passes.errors[key]) if key in self._passes.errors else np.zeros(0)
        if len(errors) != len(self._steps) or (reading := self._read(key, *groups)) is None:
            return {}
        peak, first_steps = self._peak(key, *groups), self._steps & (np.cumsum(self._steps) <= 2)
        return {
            "attention": peak,
            "attention_floors": reading.error / reading.floor,
            "attends_wrongly_at_once": self._peak(key, first_steps) * _DWARFS >= peak > 0,
        }

    def narrowed(self, names: list[str]) -> list[str]:
        """Of modules that ran in this order, those that the engine's outputs do not clear, largest first."""
        faulty = [self._is_faulty(Key("other", name), None) for name in names]
        start = max((at + 1 for at, one in enumerate(faulty) if one is False), default=0)
        end = next((at + 1 for at in range(start, len(names)) if faulty[at]), len(names))
        others = self._layout.parts.others
        return sorted(names[start:end], key=lambda name: -size_of(others[name]))

    def head(self) -> Json:
        order = list(self._passes.order)
        last = max(at for at, key in enumerate(order) if key.kind == "output")
        names = [key.name for key in order[last:] if key.kind == "other"]
        head = [self._layout.head] * (self._layout.head in self._layout.parts.others)
        seen = any(self._is_faulty(Key("other", name), None) for name in names)
        return {"modules": self.narrowed(names + head), "name": self._layout.head, "before_logits": seen}
