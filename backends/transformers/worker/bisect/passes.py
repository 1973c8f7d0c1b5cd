"""The visitors of a bisect's passes, and what they measure."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from .recording import Array, Key, Recording, Tensors
from .taps import Layout

OVERFLOW = 1e3
"""The error of a row that is finite in the reference, and not in the engine."""
Errors = dict[Key, list[Array]]


class Misfit(Exception):
    """The engine's rows for this stack of the reference are not the reference's own."""

    def __init__(self, stack: str, other_depth: bool = False) -> None:
        self.stack, self.other_depth = stack, other_depth


def relative(rows: Array, wanted: Array) -> Array:
    """The error of each row. It is NaN where the reference's own row is not finite, and says nothing."""
    with np.errstate(all="ignore"):
        length = np.linalg.norm(wanted, axis=1)
        error = np.linalg.norm(rows - wanted, axis=1) / np.maximum(length, 1e-12)
    return np.where(np.isfinite(length), np.minimum(np.nan_to_num(error, nan=OVERFLOW), OVERFLOW), np.nan)


class Passes:
    def __init__(self, layout: Layout, engine: Recording, exact: Tensors, ignored: set[str]) -> None:
        self.layout, self.engine, self._exact = layout, engine, exact
        self.stacks: dict[str, str | None] = dict.fromkeys(ignored) | {layout.language: engine.language}
        """The engine's name for each of the reference's stacks."""
        self.errors: Errors = defaultdict(list)
        self.order: dict[Key, None] = {}
        self.other_positions = self.other_angles = 0.0
        """The share of tokens with another position ID, and the largest difference in a cosine or sine."""
        self.features_error = 0.0
        self._before: Array | None = None
        self._not_run = ""

    def recorded(self, key: Key, start: int, rows: Array) -> Array | None:
        """The engine's counterpart of these rows."""
        if key.kind == "other":
            name = self._namesake(key.name, rows.shape[1])
        else:
            name = self._stack(key.name, rows.shape[1]) or ""
        own = Key(key.kind, name, key.number)
        if key.kind == "positions":
            given = self.engine.take(own, 0, len(rows))
            fits = given is not None and given.shape[1] in (1, rows.shape[1])
            return np.broadcast_to(given, rows.shape).copy() if given is not None and fits else None
        given = self.engine.take(own, start, *rows.shape)
        if given is None and key.kind in ("input", "output") and own in self.engine.pieces:
            raise Misfit(key.name)
        return given

    def _stack(self, name: str, width: int) -> str | None:
        if name not in self.stacks:
            free = (one for one in self.engine.calls if one not in self.stacks.values())
            self.stacks[name] = next(
                (one for one in free if self.engine.width(Key("input", one)) == width), None
            )
        return self.stacks[name]

    def _namesake(self, name: str, width: int) -> str:
        keys = (key for key in self.engine.pieces if key.kind == "other" and self.engine.width(key) == width)
        names = [key.name for key in keys if key.name.rpartition(".")[2] == name.rpartition(".")[2]]
        return max(names, key=lambda other: len({*other.split(".")} & {*name.split(".")}), default="")

    def exact(self, key: Key, start: int, rows: Array) -> Array | None:
        """Every block is fed the engine's input, so that none inherits an error."""
        self.order[key] = None
        if (given := self.recorded(key, start, rows)) is None:
            if key.kind == "output" and self.stacks.get(key.name):
                # An engine may leave out last blocks whose output the model drops. NaN shows if it is used.
                self._not_run = key.name
                return np.full_like(rows, np.nan)
            return None
        if self._not_run and key.kind == "input" and key.name != self._not_run and np.isnan(rows).any():
            raise Misfit(self._not_run, True)
        if key.kind == "positions":
            self.other_positions = float((given != rows).any(1).mean())
            return given
        if key.kind == "angles":  # sorted, because engines lay them out in different orders
            self.other_angles = float(np.nan_to_num(np.abs(np.sort(given) - np.sort(rows)).max()))
            return None
        self.errors[key].append(relative(given, rows))
        if key.kind != "input" or key.number == 0 or start or not np.array_equal(given, rows):
            self._exact.add(key, rows.tobytes(), rows.shape)
        return given

    def check_nothing_is_left(self) -> None:
        for name, own in self.stacks.items():
            left = own and self._exact.count(Key("input", name)) != self.engine.count(Key("input", own))
            if left and name != self.layout.language:
                raise Misfit(name)
            if own and self.engine.depth(own) > len(self.layout.parts.stacks[name]):
                raise Misfit(name, True)

    def _wanted(self, key: Key, start: int, given: Array) -> Array:
        """What the exact pass computed. An input that was the engine's own to the bit was not kept."""
        skipped = sum(map(len, self.errors[key])) - self._exact.count(key)
        wanted = self._exact.take(key, start - skipped, len(given)) if start >= skipped else None
        return given if wanted is None else wanted

    def against_exact(self, into: Errors, key: Key, start: int, rows: Array) -> Array | None:
        """As the exact pass, in another precision or with other experts."""
        given = None if key.kind == "angles" else self.recorded(key, start, rows)
        if given is not None and key in self.errors:
            into[key].append(relative(rows, self._wanted(key, start, given)))
        return given

    def swap(self, image: Array, key: Key, start: int, rows: Array) -> Array | None:
        """The engine's image features, also those that a model adds between its layers."""
        if key.kind == "output":
            self._before = rows
        if (
            key.kind == "side"
            and len(rows) == len(image)
            and (given := self.recorded(key, start, rows)) is not None
        ):
            return np.where(image[:, None], given, rows)
        if key.kind != "input" or (given := self.recorded(key, start, rows)) is None:
            return None
        if key.number == 0:
            self.features_error = float(np.median(np.nan_to_num(relative(given, rows)[image])))
        elif (earlier := self.recorded(Key("output", key.name, key.number - 1), start, rows)) is not None:
            with np.errstate(invalid="ignore"):
                given = self._before + (given - earlier)
        return np.where(image[:, None], given, rows)

    def imitate(self, chosen: Mapping[Key, Array], key: Key, start: int, rows: Array) -> Array | None:
        """The reference on its own inputs, with only the errors of the chosen rows added."""
        if key not in chosen or (given := self.recorded(key, start, rows)) is None:
            return None
        if key.kind == "positions":
            return given
        with np.errstate(invalid="ignore"):
            changed = np.where(np.isfinite(given), rows + (given - self._wanted(key, start, given)), given)
        return np.where(chosen[key][start : start + len(rows), None], changed, rows)
