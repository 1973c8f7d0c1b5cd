"""The passes of one bisect, in order. docs/diagnosis.md has the method."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ....workers.server import Channel, Json, Refused
from ..routing import Routers
from .judge import Checkpoint, Judge
from .passes import Errors, Misfit, Passes
from .recording import Array, Key, Recording, Tensors
from .taps import Layout, Taps, Visit

Replay = Callable[..., list[Any]]
"""Takes a job, a precision, whether the vision model must really run, and torch modes."""
_OTHER_ORDER, _HARMLESS = 0.3, 0.1


@contextmanager
def received(job: Json) -> Iterator[Recording]:
    with tempfile.TemporaryFile(prefix="vlmdiff-") as file:
        yield Recording(file, job.pop("recording"))


class Bisect:
    def __init__(
        self, layout: Layout, recording: Recording, job: Json, replay: Replay, experts: bool
    ) -> None:
        self._layout, self._engine, self._job, self._replay = layout, recording, job, replay
        self._experts, self._prompt, self._answer = experts, job["prompt_length"], len(job["token_ids"])
        recording.check_calls(self._prompt, self._answer)
        depths = len(layout.parts.stacks[layout.language]), recording.depth(recording.language)
        if depths[0] != depths[1]:
            raise Refused(f"The engine ran {depths[1]} language layers, and the reference has {depths[0]}.")
        self._depths: list[int] | None = None
        self._image = np.zeros(self._prompt + self._answer - 1, bool)
        self._image[job["image_positions"]] = True

    def _pass(self, visit: Visit, vision: bool, precision: str = "float32", *modes: Any) -> list[Any]:
        with Taps(self._layout, visit).placed(vision):
            return self._replay(self._job, precision, vision, *modes)

    def run(self, channel: Channel) -> None:
        """A vision stack whose rows the engine lays out otherwise is left out, and judged as a whole."""
        ignored: set[str] = set()
        while True:
            with tempfile.TemporaryFile(prefix="vlmdiff-") as file:
                try:
                    passes = Passes(self._layout, self._engine, Tensors(file), ignored)
                    return self._run(passes, channel)
                except Misfit as misfit:
                    if misfit.stack in (self._layout.language, *ignored):
                        raise Refused(
                            "The engine's language layers do not have the reference's shape."
                        ) from None
                    ignored.add(misfit.stack)
                    if misfit.other_depth:
                        own = self._engine.depth(passes.stacks[misfit.stack] or "")
                        self._depths = [len(self._layout.parts.stacks[misfit.stack]), own]

    def _run(self, passes: Passes, channel: Channel) -> None:
        job, precision = self._job, self._job["precision"]
        routers = [Routers(), Routers()] if self._experts else []
        scored = {"exact": self._pass(passes.exact, True, "float32", *routers[:1])}
        passes.check_nothing_is_left()
        if self._image.any():
            scored["swapped"] = self._pass(partial(passes.swap, self._image), False)
            self._check_order(passes)
        floors: Errors = defaultdict(list)
        rerouted: Errors = defaultdict(list)
        if precision != "float32":
            asked = zip(job["candidates"], scored["exact"], strict=True)
            job["candidates"] = [[*given, *(token for token, _ in one[0][2])] for given, one in asked]
            scored["rounded"] = self._pass(
                partial(passes.against_exact, floors), True, precision, *routers[1:]
            )
            if routers:
                flipping = Routers(routers[0].reach_of(routers[1]))
                self._pass(partial(passes.against_exact, rerouted), True, "float32", flipping)
        judge = Judge(passes, floors, rerouted, precision, self._image, self._prompt)
        checkpoints = judge.checkpoints()
        parts = list(dict.fromkeys(one.part for one in checkpoints if one.at_fault))
        parts += ["positions"] * bool(passes.other_positions)
        if parts:
            scored["imitated"] = self._imitating(passes, checkpoints, parts)
        for part in parts if len(parts) > 1 else ():
            scored[f"without {part}"] = self._imitating(passes, checkpoints, [p for p in parts if p != part])
        for name, rows in scored.items():
            channel.send(name=name, scored=rows)
        answer = range(self._prompt - 1, self._prompt + self._answer - 1)
        channel.send(
            measured={
                "blocks": [one.as_json() for one in checkpoints],
                "head": judge.head(),
                "logits": [self._engine.logits.get((self._engine.language, row), []) for row in answer],
                "other_positions": passes.other_positions,
                "other_angles": passes.other_angles,
                "vision_depths": self._depths,
            }
        )

    def _check_order(self, passes: Passes) -> None:
        """Patches in another order look like a large error, which the image features then do not have."""
        for key in passes.errors:
            if key.kind == "input" and key.number == 0 and key.name != self._layout.language:
                error = np.quantile(np.nan_to_num(np.concatenate(passes.errors[key])), 0.9)
                if error > _OTHER_ORDER and passes.features_error < _HARMLESS * min(error, 1):
                    raise Misfit(key.name)

    def _imitating(self, passes: Passes, checkpoints: list[Checkpoint], parts: list[str]) -> list[Any]:
        chosen: dict[Key, Array] = {}
        for one in checkpoints:
            if one.at_fault and one.part in parts:
                chosen[one.key] = one.rows | chosen.get(one.key, False)
        if "positions" in parts:
            chosen[Key("positions", self._layout.language)] = self._image
        vision = any(key.name != self._layout.language for key in chosen)
        return self._pass(partial(passes.imitate, chosen), vision)
