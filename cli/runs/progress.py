"""Progress on standard error: a spinner in a terminal, and a few plain lines anywhere else."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

from cli.runs.terminal import plain

Say = Callable[[str], None]
_FIRST_GAP, _LONGEST_GAP, _REPEAT = 1.0, 30.0, 60.0


class Lines:
    """A line when the activity has changed, at gaps that grow. One that lasts is repeated each minute."""

    def __init__(self, write: Say, quiet_for: float = 0, clock: Callable[[], float] = time.monotonic) -> None:
        self._write, self._clock = write, clock
        self._began = self._written = clock()
        self._gap, self._last = quiet_for, ""

    def __call__(self, activity: str) -> None:
        now = self._clock()
        if activity and now - self._written >= (_REPEAT if activity == self._last else self._gap):
            self._write(f"[{now - self._began:.0f} s] {' '.join(activity.split())}")
            self._written, self._last = now, activity
            self._gap = min(max(self._gap * 1.5, _FIRST_GAP), _LONGEST_GAP)


@contextmanager
def progress(quiet_for: float = 0) -> Iterator[Say]:
    console = Console(stderr=True, highlight=False, soft_wrap=True, force_jupyter=False)
    if console.is_interactive and console.file.isatty():
        with console.status("Starting") as status:
            yield lambda activity: status.update(plain(activity or "Starting"))
    else:
        yield Lines(lambda line: console.print(plain(line)), quiet_for)
