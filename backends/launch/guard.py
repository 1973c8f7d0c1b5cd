"""Run a command, and end it with all its children when standard input closes.

vlmdiff holds the other end of that pipe, so even `kill -9` of the app leaves no engine behind.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable

import psutil

GRACE_SECONDS = 4


def main() -> None:
    try:
        child = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        sys.exit(f"Cannot run {sys.argv[1]}: {error.strerror}")
    over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: over.set())

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        over.set()

    for wait in (lambda: os.read(0, 1), child.wait):
        threading.Thread(target=end_after, args=[wait], daemon=True).start()
    over.wait()
    code = child.returncode
    _end_family(child.pid)
    os._exit(0 if code is None else code if code >= 0 else 128 - code)


def _end_family(pid: int) -> None:
    family = []
    with contextlib.suppress(psutil.Error):
        family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    for process in family:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    for process in psutil.wait_procs(family, GRACE_SECONDS)[1]:
        with contextlib.suppress(psutil.Error):
            process.kill()
    if hasattr(os, "killpg"):  # children that outlived their parent
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


if __name__ == "__main__":
    main()
