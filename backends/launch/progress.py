"""How far a starting engine has got, seen from outside it."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from vlmdiff.sentences import say

RECENT_SECONDS = 60
_BAR = re.compile(r"([A-Za-z][\w ,()-]{2,60}): +(\d{1,3})%")


def downloading(model: str | None, env: Mapping[str, str]) -> str | None:
    """From the growth of the model's folder in the Hugging Face cache."""
    cache = Path(env.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    hub = Path(env.get("HF_HUB_CACHE") or Path(env.get("HF_HOME") or cache, "hub")).expanduser()
    folder = hub / f"models--{(model or '').replace('/', '--')}" / "blobs"
    with suppress(OSError):  # a file was renamed meanwhile
        files = {file.name: file.stat() for file in folder.glob("*")}
        partial = {name for name in files if name.endswith(".incomplete")}
        abandoned = {name for name in partial if time.time() - files[name].st_mtime > RECENT_SECONDS}
        if partial - abandoned:
            size = sum(stat.st_size for name, stat in files.items() if name not in abandoned)
            return say("Downloading {model}: {size:,.0f} MB so far", model=model, size=size / 1000000.0)
    return None


def last_bar(log: str) -> str | None:
    """The progress bar that a log ends in, if it does."""
    found = _BAR.search(log.rstrip().replace("\r", "\n").rpartition("\n")[2])
    return f"{found[1]}: {found[2]}%" if found and found[2] != "100" else None
