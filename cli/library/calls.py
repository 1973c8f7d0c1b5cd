"""Answering each call as `vlmdiff run` would, until the caller has gone."""

import asyncio
import io
import json
import os
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from rich.console import Console

from cli.library.engines import KeptEngines
from cli.runs.compare import run_to_end
from cli.runs.progress import Lines
from cli.runs.terminal import plain, print_run
from cli.wiring import OWN_VARIABLES, given_config, open_store
from ui.report.documents import notebook_view
from vlmdiff.config.assignments import Assignment
from vlmdiff.errors import VlmdiffError
from vlmdiff.inputs.openai_format import parse_body
from vlmdiff.library.protocol import Call, Reply, line_of
from vlmdiff.runs.runner import Runner
from vlmdiff.schema.findings import Depth
from vlmdiff.schema.run import Run

_QUIET_SECONDS = 3
_WIDTH = 100


def main() -> None:
    calls, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # whatever a library prints is no reply
    with suppress(asyncio.CancelledError, BrokenPipeError):
        asyncio.run(_Calls(replies).serve(calls))


class _Calls:
    def __init__(self, replies: BinaryIO) -> None:
        self._replies, self._engines, self._notice = replies, KeptEngines(), ""

    async def serve(self, calls: BinaryIO) -> None:
        loop, task, lines = asyncio.get_running_loop(), asyncio.current_task(), asyncio.Queue[bytes]()
        assert task

        def read() -> None:
            with suppress(RuntimeError):  # the loop has ended first
                for line in calls:
                    loop.call_soon_threadsafe(lines.put_nowait, line)
                loop.call_soon_threadsafe(task.cancel)

        threading.Thread(target=read, daemon=True).start()
        try:
            while (line := await lines.get()).endswith(b"\n"):
                self._send(await self._reply(Call.model_validate(json.loads(line))))
        finally:
            await self._engines.close()

    async def _reply(self, call: Call) -> Reply:
        try:
            run = await self._run(call)
            return Reply(run=run.model_dump_json(), text=_as_text(run), html=notebook_view(run))
        except VlmdiffError as error:
            return Reply(error=(type(error).__name__, str(error)))
        except Exception:
            return Reply(error=("VlmdiffError", f"vlmdiff failed.\n{traceback.format_exc()}"))

    async def _run(self, call: Call) -> Run:
        os.chdir(call.folder)
        for name in os.environ.keys() - call.environment.keys():
            del os.environ[name]
        os.environ.update(call.environment | OWN_VARIABLES)
        path = Path(call.config).expanduser() if call.config else None
        changes = [Assignment.of(key, value) for key, value in call.set.items()]
        config, notice = await asyncio.to_thread(
            given_config, path, call.model, call.trust_remote_code, call.servers, changes
        )
        body = parse_body(call.body, config.limits)
        with open_store(config) as store:
            pool = await self._engines.pool_for(config)
            if (notice := f"{notice} {self._engines.remarks}".strip()) and notice != self._notice:
                self._say(notice)
            self._notice = notice
            depth: Depth = "full" if call.diagnose else "replay"
            say = Lines(self._say, _QUIET_SECONDS)
            return await run_to_end(Runner(pool, store), body, call.backends, call.pasted, depth, say)

    def _say(self, line: str) -> None:
        self._send(Reply(progress=plain(line).plain))

    def _send(self, reply: Reply) -> None:
        self._replies.write(line_of(reply))
        self._replies.flush()


def _as_text(run: Run) -> str:
    print_run(run, Console(file=(text := io.StringIO()), width=_WIDTH, color_system=None, highlight=False))
    return text.getvalue().rstrip()
