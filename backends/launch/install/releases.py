"""The releases of an engine that the package index has."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable

from packaging.version import InvalidVersion, Version
from uv import find_uv_bin

from backends.failures import explain_install
from vlmdiff.errors import EngineError, InputError
from vlmdiff.sentences import joined, say

MOST_RELEASES = 1000


def releases_between(engine: str, one: str, other: str, report: Callable[[str], None]) -> list[str]:
    """From the oldest, with the two ends as they were typed. Pre-releases and yanked ones are left out.

    uv has no command that lists releases. Asking it for the newest below each in turn uses the same index,
    mirrors and credentials as the installs do. It blocks.
    """
    try:
        oldest, newest = sorted((one, other), key=Version)
    except InvalidVersion as error:
        raise InputError(
            say("{error}. Give releases of {engine}, such as 0.18.0.", error=error, engine=engine)
        ) from None
    if Version(oldest) == Version(newest):
        raise InputError(say("{one} and {other} are the same release.", one=one, other=other))
    found = [newest]
    while len(found) < MOST_RELEASES and (earlier := _newest(f"{engine}>={oldest},<{found[-1]}")):
        if Version(earlier) == Version(oldest):
            break
        found.append(earlier)
        report(f"Listing the releases of {engine}: {earlier}")
    return [oldest, *reversed(found)]


def _newest(requirement: str) -> str | None:
    command = [find_uv_bin(), "pip", "compile", "-", "--no-deps", "--universal", "--only-binary", ":all:"]
    command += ["--no-header", "--no-annotate", "--prerelease", "disallow", "--color", "never"]
    env = {"UV_SYSTEM_CERTS": "1", **os.environ}
    with tempfile.TemporaryDirectory() as folder:  # In the user's folder, uv would read their project.
        done = subprocess.run(command, input=requirement, capture_output=True, text=True, env=env, cwd=folder)
    if pinned := re.findall(r"==([\w.+!]+)", done.stdout):
        return str(max(pinned, key=Version))
    if "No solution found" in done.stderr and not re.search("not found in the|401|403", done.stderr):
        return None
    raise EngineError(
        joined([explain_install(requirement, done.stderr), say("To go on, name the releases in --versions.")])
    )
