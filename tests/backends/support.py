"""Real worker processes that start at once: a script backend around a few lines of Python."""

import asyncio
import os
import subprocess
import textwrap
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import psutil

from backends.script.backend import ScriptBackend
from tests.support.requests import ask
from ui.report.scripts import reproduction_script
from vlmdiff.config.backend import BackendConfig
from vlmdiff.schema.job import Job
from vlmdiff.schema.request import Column
from vlmdiff.schema.run import Origin, Result, Run
from vlmdiff.schema.trace import TraceBuilder

SAYS_ITS_PID = """
import os
def generate(messages, images, settings):
    return str(os.getpid())
"""


def write_script(folder, source, name="engine.py"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(textwrap.dedent(source), "utf-8")
    return str(folder / name)


def script_config(folder, source=SAYS_ITS_PID, **keys):
    return BackendConfig(engine="script", script=write_script(folder, source), **keys)


def script_toml(folder, name, source=SAYS_ITS_PID):
    return f"[backends.{name}]\nengine = 'script'\nscript = '{write_script(folder, source, f'{name}.py')}'\n"


@asynccontextmanager
async def closing(backend):
    try:
        yield backend
    finally:
        await backend.close()


def script(folder, source=SAYS_ITS_PID, **keys):
    return closing(ScriptBackend(folder.name, script_config(folder, source, **keys)))


def job(*parts, overrides=None, **options):
    request, blobs = ask(*parts or ("Hello",), **options)
    return Job(request.conversation, request.decoding, blobs).with_overrides(overrides)


async def answer(backend, *parts, **options):
    await backend.ready()
    builder = TraceBuilder()
    async for update in backend.stream(job(*parts, **options)):
        builder.add(update)
    return builder.trace()


async def reproduced(backend, interpreter, folder, *parts, **options):
    """A backend's answer, and how the report's stand-alone script for it ran."""
    trace = await answer(backend, *parts, **options)
    request, blobs = ask(*parts, columns=(Column(name="a", backend="a"),), **options)
    result = Result(backend="a", config=backend.config.public(), **dict(trace))
    run = Run(
        id="1",
        created_at=datetime.now(UTC),
        origin=Origin(),
        request=request,
        reference="a",
        results=(result,),
    )
    command = [*interpreter, write_script(folder, reproduction_script(run, "a", blobs), "reproduce.py")]
    env = os.environ | backend.config.env
    return trace, await asyncio.to_thread(subprocess.run, command, env=env, capture_output=True, text=True)


async def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "Timed out"
        await asyncio.sleep(0.02)
    return value


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def worker_of(backend):
    """The process that listens on the backend's port."""
    port = backend.endpoint.port
    children = psutil.Process().children(recursive=True)
    return next(
        child
        for child in children
        if not is_gone(child.pid)
        and any(c.laddr.port == port and not c.raddr for c in child.net_connections())
    )


async def falls_idle(process):
    """Whether it soon stops computing."""
    for _ in range(6):
        before = sum(process.cpu_times()[:2])
        await asyncio.sleep(0.4)
        if sum(process.cpu_times()[:2]) - before < 0.04:
            return True
    return False
