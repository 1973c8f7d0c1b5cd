"""Writing what goes into and comes out of each block to a file. docs/architecture.md has the format."""

import base64
import json
import shutil
import tempfile
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Any

import torch

from . import blocks
from .blocks import Call
from .server import Channel, Json, Refused

_COPIES = 5
"""A bisect needs about this many times its recording's size on disk, in vlmdiff and in the reference."""
_IN_A_LINE = 2**19
_LIKELIEST = 20


class Recorder:
    """It holds one tensor at a time. If it fails, it says so in the recording, and the engine goes on."""

    def __init__(self, model: Any, file: IO[bytes], made_eager: bool = False) -> None:
        """`made_eager` is whether compiled code or CUDA graphs were turned off for it."""
        self._file, self._hooks, self._lock = file, ExitStack(), threading.RLock()
        self._failure, self._closed = "", False
        self._largest = shutil.disk_usage(tempfile.gettempdir()).free // _COPIES
        self._rows: Counter[str] = Counter()
        self._stack, self._index, self._width, self._depth = "", 0, 0, 0
        self._previous: Any = None
        self._positions: Any = None
        self._angles: list[Any] = []
        self._write(kind="begin", made_eager=made_eager)
        parts = blocks.parts_of(model)
        for name, stack in parts.stacks.items():
            for index, block in enumerate(stack):
                self._intercept(block, self._block, block, name, index)
                if blocks.decodes(block) and (attention := blocks.attention_of(block)) is not None:
                    self._intercept(attention, self._attention, attention, name, index)
        rotaries = blocks.rotaries_of(model)
        for name, module in parts.others.items():
            if module not in rotaries:
                self._intercept(module, self._other, name)
        for rotary in rotaries:
            watch = partial(self._safely, self._rotary)
            self._hooks.enter_context(rotary.register_forward_hook(watch, with_kwargs=True))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._hooks.close()
            try:
                self._write(kind="end", failure=self._failure)
                self._file.flush()
            except OSError:  # a recording with no end is refused
                traceback.print_exc()

    def _intercept(self, module: Any, around: Call, *known: Any) -> None:
        self._hooks.enter_context(blocks.intercepted(module, partial(around, *known)))

    def _safely(self, work: Callable[..., None], *args: Any) -> None:
        with self._lock:
            if self._closed or self._failure:
                return
            try:
                work(*args)
            except Exception as error:
                traceback.print_exc()
                self._failure = (
                    str(error) if isinstance(error, Refused) else f"{type(error).__name__}: {error}"
                )

    def _block(self, block: Any, stack: str, index: int, call: Call, args: Any, kwargs: Json) -> Any:
        self._safely(self._enter, block, stack, index, args, kwargs)
        self._depth += 1
        try:
            output = call(*args, **kwargs)
        finally:
            self._depth -= 1
        self._safely(self._leave, block, stack, index, output)
        return output

    def _enter(self, block: Any, stack: str, index: int, args: Any, kwargs: Json) -> None:
        rows = blocks.as_rows(blocks.block_input(block, args, kwargs)).cpu()
        self._index = index
        if index == 0:
            self._stack, self._width = stack, rows.shape[1]
            self._rows[stack] += len(rows)
            self._write(kind="call", name=stack, rows=len(rows))
        previous, self._previous = self._previous, None
        if previous is not None and previous.dtype == rows.dtype and torch.equal(previous, rows):
            self._write(kind="input", name=stack, index=index, same=True)
        else:
            self._tensor(rows, kind="input", name=stack, index=index)
        if blocks.decodes(block) and (side := blocks.side_input(block, args, kwargs)) is not None:
            self._tensor(blocks.as_rows(side), kind="side", name=stack, index=index)

    def _leave(self, block: Any, stack: str, index: int, output: Any) -> None:
        rows = blocks.as_rows(blocks.block_output(block, output)).to("cpu", copy=True)
        if index == 0:  # by now the rotary embedding has run, before the blocks or inside this one
            if self._positions is not None and self._positions.shape[-1] == len(rows):
                self._tensor(self._positions.reshape(-1, len(rows)).T.float(), kind="positions", name=stack)
            if angles := [one for one in self._angles if len(one) == len(rows)]:
                self._tensor(torch.cat(angles, 1), kind="angles", name=stack)
            self._positions, self._angles = None, []
        self._tensor(rows, kind="output", name=stack, index=index)
        self._previous = rows

    def _attention(self, module: Any, stack: str, index: int, call: Call, args: Any, kwargs: Json) -> Any:
        def given() -> None:
            rows = blocks.as_rows(blocks.hidden_in(module, args, kwargs))
            if len(rows) == self._rows[stack]:
                self._tensor(rows[:1], kind="normed", name=stack, index=index)

        def made(output: Any) -> None:
            self._tensor(
                blocks.as_rows(blocks.first_tensor(output)), kind="attention", name=stack, index=index
            )

        self._safely(given)
        self._safely(made, output := call(*args, **kwargs))
        return output

    def _other(self, name: str, call: Call, args: Any, kwargs: Json) -> Any:
        def record(output: Any) -> None:
            if (tensor := blocks.first_tensor(output)) is None or not tensor.numel():
                return
            rows = blocks.as_rows(tensor)
            if self._width and rows.shape[1] > 5 * self._width:  # only a vocabulary is so wide
                values, ids = rows[-1].float().log_softmax(-1).nan_to_num(-1e4, 0, -1e4).topk(_LIKELIEST)
                top = list(zip(ids.tolist(), values.tolist(), strict=True))
                self._write(kind="logits", name=self._stack, row=self._rows[self._stack] - 1, top=top)
            else:
                self._tensor(rows, kind="other", name=name)

        self._safely(record, output := call(*args, **kwargs))
        return output

    def _rotary(self, _: Any, args: Any, kwargs: Json, output: Any) -> None:
        if not self._depth or (self._index == 0 and self._positions is None):
            given = blocks.first_tensor((args, kwargs), floating=False)
            self._positions = None if given is None else given.clone()
        if not self._depth and (angles := blocks.angles_in(output)) is not None:
            self._angles.append(angles)

    def _tensor(self, rows: Any, **fields: Any) -> None:
        if rows.dtype not in (torch.bfloat16, torch.float16):
            rows = rows.float()
        for part in rows.split(max(1, _IN_A_LINE // rows.shape[1])):
            data = base64.b64encode(part.cpu().contiguous().flatten().view(torch.uint8).numpy()).decode()
            dtype = str(part.dtype).removeprefix("torch.")
            self._write(**fields, dtype=dtype, shape=list(part.shape), data=data)
            if self._file.tell() > self._largest:
                raise Refused(
                    f"It passed {self._largest / 10**9:.2g} GB, which is what the temporary folder has room "
                    "for. Use a smaller image or a shorter text, or set TMPDIR to a larger disk."
                )

    def _write(self, **fields: Any) -> None:
        self._file.write(json.dumps({"recorded": fields}).encode() + b"\n")


def set_meanwhile(restore: ExitStack, switches: Iterable[tuple[Any, str, Any]]) -> bool:
    """Set each attribute that exists, until `restore` closes. Returns whether any of them changed."""
    changing = [
        (owner, name, value) for owner, name, value in switches if getattr(owner, name, value) != value
    ]
    for owner, name, value in changing:
        restore.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)
    return bool(changing)


@contextmanager
def recording(model: Any, channel: Channel, made_eager: bool = False) -> Iterator[None]:
    """Record what `model` does meanwhile, and then send it."""
    with tempfile.TemporaryFile(prefix="vlmdiff-") as file:
        recorder = Recorder(model, file, made_eager)
        try:
            yield
        finally:
            recorder.close()
        file.seek(0)
        for line in file:
            channel.send_written(line if line.endswith(b"\n") else b"")
