"""The models, and the one function that runs with the GPU."""

import json
import os
import socket
import stat
import traceback
from collections import Counter
from contextlib import suppress
from typing import Any

import gradio as gr
import spaces
from gradio.context import LocalContext

from backends.transformers.worker.engine import load
from backends.workers.server import Cancelled, Channel, Json, Refused

_engines: dict[str, Any] = {}


def load_engine(name: str, settings: Json) -> Any:
    """Call it on the thread that imported `spaces`, the only one on which that emulates CUDA."""
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # Otherwise transformers loads on other threads.
    _engines[name] = load(settings | {"device": "cuda"}, print)
    return _engines[name]


def start_up() -> None:
    """Hand the loaded weights to ZeroGPU. `spaces` does so in Gradio's `launch`, which is never called."""
    os.register_at_fork(after_in_child=_drop_connections)
    spaces.zero.startup()


def _drop_connections() -> None:
    """A fork outlives its call, and its copies would keep open the sockets and pipes that the app closes.

    The pipes of which it has both ends are `spaces`' own.
    """
    files = {}
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # the listing's own descriptor
            files[descriptor] = os.fstat(descriptor)
    ends = Counter(file.st_ino for file in files.values() if stat.S_ISFIFO(file.st_mode))
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor, file in files.items():
        one_end = stat.S_ISFIFO(file.st_mode) and ends[file.st_ino] == 1
        if descriptor > 2 and (one_end or stat.S_ISSOCK(file.st_mode)):
            os.dup2(null, descriptor)  # Its number stays taken, since an object still holds it.
    os.close(null)


def borrow(token: str | None, address: str, seconds: int) -> None:
    """Wait for a GPU on the quota of `token`, and do the jobs that come from `address`."""
    headers = {"x-gradio-user": "app"} | ({"x-ip-token": token} if token else {})
    LocalContext.request.set(gr.Request(headers=headers))  # where `spaces` looks for the token
    _with_gpu(address, seconds)


def _do_jobs(address: str, seconds: int) -> None:
    """Connect once for each job, until the app has none. Replies are the worker protocol's lines."""
    while True:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as lines:
            try:
                connection.connect(address)
                asked = lines.readline()
            except OSError:
                return
            if not asked:
                return
            if asked.endswith(b"\n"):  # Otherwise it was cancelled while it was being sent.
                with suppress(Cancelled):
                    _do_job(Channel(connection), **json.loads(asked))


def _do_job(channel: Channel, engine: str, method: str, job: Json) -> None:
    try:
        getattr(_engines[engine], method)(job, channel)
    except Refused as error:
        channel.send(error=str(error))
    except Exception as error:
        traceback.print_exc()
        channel.send(error=f"{type(error).__name__}: {error}")
        if "CUDA error" in str(error):  # Every later kernel would fail too, so `spaces` must drop this fork.
            raise
    else:
        channel.send(done=True)


_with_gpu = spaces.GPU(_do_jobs, duration=lambda _address, seconds: seconds)
