"""An engine's recording, kept on disk and read a tensor at a time."""

import base64
import json
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import IO, Any, NamedTuple

import numpy as np

from ....workers.server import Json, Refused

Array = np.ndarray[Any, Any]


class Key(NamedTuple):
    kind: str
    name: str
    number: int = 0


class _Piece(NamedTuple):
    offset: int
    rows: int
    width: int
    dtype: str


class Tensors:
    """Matrices that grow by rows, in one file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.pieces: dict[Key, list[_Piece]] = defaultdict(list)

    def add(self, key: Key, data: bytes, shape: tuple[int, ...], dtype: str = "float32") -> None:
        self.pieces[key].append(_Piece(self._file.seek(0, 2), shape[0], shape[1], dtype))
        self._file.write(data)

    def count(self, key: Key) -> int:
        return sum(piece.rows for piece in self.pieces.get(key, ()))

    def width(self, key: Key) -> int | None:
        widths = {piece.width for piece in self.pieces.get(key, ())}
        return widths.pop() if len(widths) == 1 else None

    def take(self, key: Key, start: int, count: int, width: int | None = None) -> Array | None:
        """In float32. None when there are no such rows."""
        if self.count(key) < start + count or self.width(key) is None or width not in (None, self.width(key)):
            return None
        found, at = [], 0
        for piece in self.pieces[key]:
            if at < start + count and at + piece.rows > start:
                found.append(self._read(piece)[max(0, start - at) : start + count - at])
            at += piece.rows
        return np.concatenate(found) if found else None

    def _read(self, piece: _Piece) -> Array:
        stored = np.dtype(np.uint16 if piece.dtype == "bfloat16" else piece.dtype)
        self._file.seek(piece.offset)
        values = np.frombuffer(self._file.read(piece.rows * piece.width * stored.itemsize), stored)
        if piece.dtype == "bfloat16":  # the upper half of a float32
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.float32, copy=False).reshape(piece.rows, piece.width)


class Recording(Tensors):
    def __init__(self, file: IO[bytes], lines: Iterable[bytes]) -> None:
        super().__init__(file)
        self.calls: dict[str, list[int]] = defaultdict(list)
        """For each stack, in the order in which they first ran: the rows in each of its calls."""
        self.logits: dict[tuple[str, int], list[Any]] = {}
        self.language = ""
        """The stack that ran last."""
        self._latest: list[_Piece] = []
        frame: Json = {}
        for line in lines:
            before, frame = frame, json.loads(line)["recorded"]
            self._read_frame(frame, before)
        if frame.get("kind") != "end":
            raise Refused("The engine's recording was cut short. Is its temporary folder full?")
        if frame["failure"]:
            raise Refused(f"The engine's recording failed. {frame['failure']}")

    def _read_frame(self, frame: Json, before: Json) -> None:
        kind = frame["kind"]
        key = Key(kind, frame.get("name", ""), frame.get("index", 0))
        if kind == "call":
            self.calls[key.name].append(frame["rows"])
            self.language = key.name
        elif kind == "logits":
            self.logits[key.name, frame["row"]] = frame["top"]
        elif frame.get("same"):
            self.pieces[key] += self._latest
        elif "data" in frame:
            self.add(key, base64.b64decode(frame["data"]), frame["shape"], frame["dtype"])
            if kind == "output":
                continues = all(before.get(field) == frame[field] for field in ("kind", "name", "index"))
                self._latest = [*(self._latest if continues else ()), self.pieces[key][-1]]

    def depth(self, stack: str) -> int:
        return sum(key.kind == "output" and key.name == stack for key in self.pieces)

    def check_calls(self, prompt: int, answer: int) -> None:
        """Refuses a recording that is not the prompt, followed by one step for each token but the last."""
        calls = self.calls.get(self.language, [])
        ends = list(accumulate(calls))
        if prompt not in ends:
            raise Refused(
                f"The engine's language model did not read this prompt's {prompt:,} tokens where they could "
                "be recorded. It may use a prefix cache, compiled code or a batch."
            )
        chunks = ends.index(prompt) + 1
        if calls[chunks : chunks + answer - 1] != [1] * (answer - 1):
            raise Refused(
                "The engine did not decode one token at a time where that could be recorded. It may use CUDA "
                "graphs, speculative decoding or no KV cache."
            )
