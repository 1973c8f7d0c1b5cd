"""`vlmdiff.compare`: one comparison, from a script, a notebook or a test."""

import atexit
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from vlmdiff.inputs.samples import checked_samples
from vlmdiff.library.arguments import Picture, listed, request_body
from vlmdiff.library.child import Child
from vlmdiff.library.comparison import Comparison
from vlmdiff.library.protocol import Call

__all__ = ["Comparison", "close", "compare"]
_child = Child()


def compare(
    messages: str | Sequence[Any] | Mapping[str, Any],
    model: str | os.PathLike[str] | None = None,
    servers: str | Iterable[str] | Mapping[str, str] = (),
    *,
    images: Picture | Iterable[Picture] = (),
    config: str | os.PathLike[str] | None = None,
    set: Mapping[str, Any] | None = None,
    backends: str | Iterable[str] | None = None,
    pasted: str | None = None,
    diagnose: bool = True,
    trust_remote_code: bool = False,
    progress: bool = True,
    samples: int | None = None,
    **decoding: Any,
) -> Comparison:
    """Run and log one comparison, as `vlmdiff run` does, and return it when it has ended.

    `messages` is a list of chat messages, a whole request, or a question about `images`. An image is a path,
    bytes or a PIL image; in a message, write it as `{"type": "image", "image": ...}`. `servers` are URLs,
    each with an optional `NAME=`. `set` has config keys, such as `{"backends.prod.dtype": "float16"}`.
    `samples` asks each engine so many times. Any other keyword is a decoding setting, such as `max_tokens`.

    Bad input raises `InputError`. An engine that fails raises nothing: its result has the status `error`.
    """
    if isinstance(servers, Mapping):
        servers = [f"{name}={url}" for name, url in servers.items()]
    repeats = {} if samples is None else {"samples": checked_samples(samples)}
    call = {
        "body": request_body(messages, images, decoding) | repeats,
        "model": model,
        "servers": listed(servers),
        "config": config,
        "set": set or {},
        "backends": None if backends is None else listed(backends),
        "pasted": pasted,
        "diagnose": diagnose,
        "trust_remote_code": trust_remote_code,
    }
    return Comparison.of(_child.ask(Call.here(call), progress))


def close() -> None:
    """Stop the engines that `compare` keeps loaded between calls. Python's exit does it too."""
    _child.close()


atexit.register(close)
