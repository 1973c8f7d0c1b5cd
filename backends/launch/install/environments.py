"""The Python that runs an engine: the user's own, or one that uv builds on first use."""

import asyncio
import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from pathlib import Path

from uv import find_uv_bin

from backends.failures import NO_GPU, explain_install
from backends.launch.checkpoint import Checkpoint, checkpoint_of
from backends.launch.child import Child
from backends.launch.gpu import gpus
from backends.launch.install.builds import QUANTIZER_PACKAGES, Build, build_for, engine_requirement, release
from backends.launch.locks import locked
from backends.launch.logs import tail
from backends.launch.process import Process
from backends.registry import ENGINES
from backends.spec import Package
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import cache_folder
from vlmdiff.errors import EngineError
from vlmdiff.sentences import say

COMPLETE = "vlmdiff-complete.txt"
"""Written last, so that an interrupted build is never taken for an environment."""
PACKAGES = {engine: spec.package for engine, spec in ENGINES.items()}


async def interpreter(engine: str, config: BackendConfig, process: Process) -> Sequence[str]:
    """The start of the command that runs `engine`. A build shows in the process's status and log."""
    if config.command or config.python:
        return config.command or (str(config.python),)

    def report(detail: str) -> None:
        process.state, process.detail = "installing", detail

    return (await python_for(engine, config, process.log_file, report),)


async def python_for(
    engine: str,
    config: BackendConfig,
    log_file: Path,
    report: Callable[[str], None],
    scratch: Path | None = None,
) -> str:
    """An interpreter with the config's release of the engine. `official_python` explains `scratch`."""
    package = PACKAGES.get(engine, Package(None))
    if package.needs_gpu and not gpus.visible_gpus():  # fail before gigabytes are downloaded
        raise EngineError(NO_GPU)
    matters = engine in QUANTIZER_PACKAGES or package.obstacle
    checkpoint = await asyncio.to_thread(checkpoint_of, config) if matters else Checkpoint()
    build = await asyncio.to_thread(build_for, engine, package, config, checkpoint)
    version = config.version or package.version
    if version is None and build == Build():
        return sys.executable
    version = version or metadata.version(engine)
    return str(await official_python(engine, version, log_file, report, config.env, build, scratch))


def python_in(engine: str, version: str, root: Path | None = None) -> Path:
    folder = (root or cache_folder()).absolute() / "environments" / f"{engine}-{version}"
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def is_built(engine: str, version: str) -> bool:
    python = python_in(engine, version)
    return python.exists() and (python.parents[1] / COMPLETE).exists()


async def official_python(
    engine: str,
    version: str,
    log_file: Path,
    report: Callable[[str], None] = print,
    env: Mapping[str, str] | None = None,
    build: Build | None = None,
    scratch: Path | None = None,
) -> Path:
    """An interpreter with that release of the engine, which is installed unless it is there.

    One that is needed for a single start is installed under `scratch`, which the caller deletes.
    """
    build, package = build or Build(), PACKAGES[engine]
    label = version + build.suffix
    if is_built(engine, label):
        return python_in(engine, label)
    python, title = python_in(engine, label, scratch), f"{engine} {label}"
    folder = python.parents[1]

    async def uv(*arguments: str) -> None:
        variables = {"UV_SYSTEM_CERTS": "1", **os.environ, **(env or {}), "NO_COLOR": "1"}
        # In the user's folder, uv would read their project's settings.
        child = Child([find_uv_bin(), *arguments], variables, log_file, cwd=folder.parent)
        try:
            while child.exit_code is None:
                stage = install_stage(tail(log_file, child.log_start))
                report(say("Installing {title} (first use only): {stage}", title=title, stage=stage))
                await asyncio.sleep(0.25)
        finally:
            await child.stop()
        if child.exit_code:
            raise EngineError(explain_install(title, tail(log_file, child.log_start)))

    report(say("Waiting for another install of {title}", title=title))
    async with locked(folder.with_name(f"{folder.name}.lock")):
        if is_built(engine, label):
            return python_in(engine, label)
        requirements = [
            engine_requirement(engine, version, package, build),
            *map(_pinned_as_installed, package.companions),
            *(cap for last, cap in package.caps.items() if release(version) <= release(last)),
            *build.extra_packages,
        ]
        torch = ["--torch-backend", build.torch_backend] if build.torch_backend else []
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
        await uv("venv", "--python", _base_python(package, version), str(folder))
        compiled = [] if scratch else ["--compile-bytecode"]
        await uv("pip", "install", *compiled, "--python", str(python), *torch, *requirements)
        (folder / COMPLETE).write_text("\n".join(requirements), "utf-8")
    return python


def _base_python(package: Package, version: str) -> str:
    """uv finds or downloads a Python that is named by its version."""
    lasts = (python for last, python in package.last_pythons.items() if release(version) <= release(last))
    return next((python for python in lasts if release(python) < sys.version_info[:2]), sys.executable)


def _pinned_as_installed(package: str) -> str:
    """With vlmdiff's own torch and Pillow, two releases of an engine differ in nothing else."""
    return f"{package}=={metadata.version(package).partition('+')[0]}"


def install_stage(log: str) -> str:
    begun, ended = (len(re.findall(rf"^\s*Download{end} \S", log, re.M)) for end in ("ing", "ed"))
    if re.search(r"^(Prepared|Installed) \d", log, re.M):
        return say("unpacking and compiling")
    if begun:
        return say("{ended} of {begun} large packages downloaded", ended=ended, begun=begun)
    return say("fetching packages") if "Resolved " in log else say("choosing package versions")
