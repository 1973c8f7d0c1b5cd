"""The process that runs a caller's comparisons, and keeps the engines loaded between them.

vlmdiff needs an event loop, some variables, and package names as common as `cli` and `storage`. In a process
of its own, it takes none of them from the caller.
"""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from vlmdiff import errors
from vlmdiff.library.protocol import Call, Reply, line_of

_STOP_SECONDS = 30
_PROGRAM = """
import sys
sys.path[:0] = {sys.argv[1]} - set(sys.path)
from vlmdiff.packages import import_own_packages
import_own_packages()
from cli.library.calls import main
main()
"""


class Child:
    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._one_at_a_time = threading.Lock()

    def ask(self, call: Call, progress: bool) -> Reply:
        with self._one_at_a_time:
            try:
                reply = self._exchange(call, progress)
            except BaseException:  # such as Ctrl+C, which must stop the run too
                self.close()
                raise
        if reply.error:
            raise getattr(errors, reply.error[0], errors.VlmdiffError)(reply.error[1])
        return reply

    def _exchange(self, call: Call, progress: bool) -> Reply:
        if self._process is None or self._process.poll() is not None:
            self.close()
            command = [sys.executable, "-P", "-c", _PROGRAM, str(Path(__file__).parents[2])]
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        process = self._process
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):
            process.stdin.write(line_of(call))
            process.stdin.flush()
        while (line := process.stdout.readline()).endswith(b"\n"):
            reply = Reply.model_validate(json.loads(line))
            if reply.progress is None:
                return reply
            if progress:
                print(reply.progress, file=sys.stderr, flush=True)
        raise errors.VlmdiffError(
            f"vlmdiff's process ended with status {process.wait()}, perhaps for lack of memory. "
            "Whatever it said is on standard error."
        )

    def close(self) -> None:
        """The end of its input tells it to stop, as it does when the caller is killed."""
        process, self._process = self._process, None
        if process is not None:
            with process:
                try:
                    process.communicate(timeout=_STOP_SECONDS)
                except subprocess.TimeoutExpired:
                    process.kill()
