"""Servers to attach to, started as their owners would start them and not by vlmdiff.

`with vllm_server() as backend:` waits until it answers and gives the BackendConfig that attaches.
With `wait=False` several start side by side; then call `wait_for(backend)`.
"""

import json
import os
import subprocess
import sys
import tempfile
import tomllib
from contextlib import contextmanager

import httpx

from backends.launch.child import GUARD
from backends.launch.process import NO_TELEMETRY
from tests.engines.support import configs, environments
from tests.support.paths import ROOT
from tests.support.server import free_port, wait_until
from vlmdiff.config.backend import BackendConfig

VLLM_EVIDENCE_FLAGS = ("--enable-scale-out", "--trust-request-mm-kwargs", "--trust-request-chat-template")
START_SECONDS = 900
_running = {}


def official_python(engine):
    """An environment with the official package, at the version that pyproject.toml's extra names."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    packages = project["optional-dependencies"][engine]
    return environments.build(f"{engine}-official", " ".join(packages), *packages)


def vllm_server(model=None, *arguments, evidence=True, wait=True):
    """Without `evidence` it has none of the optional flags, like most production servers."""
    config = configs.vllm(model)
    command = [
        *(config.command or [official_python("vllm")]),
        *("-m", "vllm.entrypoints.cli.main", "serve", config.model, "--dtype", config.dtype),
        *_flags(config.options),
        *(VLLM_EVIDENCE_FLAGS if evidence else ()),
        *arguments,
        *("--host", "127.0.0.1", "--port"),
    ]
    return serving(command, config, wait)


def lmdeploy_server(model=None, *arguments, logprobs=True, wait=True):
    config = configs.lmdeploy(model)
    command = [
        *(config.command or [official_python("lmdeploy"), "-m", "lmdeploy"]),
        *("serve", "api_server", config.model),
        *_flags(config.options),
        *(("--logprobs-mode", "raw_logprobs") if logprobs else ()),
        *arguments,
        *("--server-name", "127.0.0.1", "--server-port"),
    ]
    return serving(command, config, wait)


@contextmanager
def serving(command, config, wait=True, health="/health"):
    """Run `command` with a free port as its last argument, under the guard that ends it with us."""
    port = free_port()
    backend = BackendConfig(
        engine=config.engine, model=config.model, dtype=configs.DTYPE, url=f"http://127.0.0.1:{port}"
    )
    guarded = [sys.executable, "-P", GUARD, *map(str, command), str(port)]
    env = os.environ | NO_TELEMETRY | config.env
    with (
        tempfile.NamedTemporaryFile(suffix=".log") as log,
        subprocess.Popen(guarded, stdin=subprocess.PIPE, stdout=log, stderr=log, env=env) as process,
    ):
        _running[backend.url] = process, log.name, health
        try:
            yield wait_for(backend) if wait else backend
        finally:
            del _running[backend.url]


def wait_for(backend):
    process, log, health = _running[backend.url]

    def healthy():
        if process.poll() is not None:
            with open(log, errors="replace") as text:
                raise AssertionError(f"{backend.engine} stopped while starting:\n{text.read()[-6000:]}")
        try:
            return client.get(f"{backend.url}{health}").is_success
        except httpx.TransportError:
            return False

    with httpx.Client(trust_env=False) as client:
        wait_until(healthy, START_SECONDS, f"{backend.engine} to start")
    return backend


def _flags(options):
    for name, value in options.items():
        yield f"--{name.replace('_', '-')}"
        if value is not True:
            yield json.dumps(value) if isinstance(value, dict) else str(value)
