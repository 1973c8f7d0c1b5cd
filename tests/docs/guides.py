"""Reading the commands of a guide's `console` blocks, and typing them into one shell."""

import os
import re
import signal
import subprocess
from dataclasses import dataclass

from tests.support.paths import ROOT
from tests.support.server import wait_until
from tests.support.team import PASSWORD

_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n", re.MULTILINE)
_ENDED = "the command ended with "


@dataclass
class Step:
    command: str
    shown: str
    exit_code: int = 0
    """A guide shows any other code with `echo $?`."""


def steps_of(page):
    steps = []
    for block in re.findall(r"```console\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL):
        _, *parts = _COMMAND.split(block)
        for command, shown in zip(parts[::2], parts[1::2], strict=True):
            if command == "echo $?":
                steps[-1].exit_code = int(shown)
            else:
                steps.append(Step(command, shown))
    return steps


class Shell:
    """Leaving the `with` ends whatever the commands left running."""

    def __init__(self, folder, env):
        self._folder = folder
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._bash = subprocess.Popen(
            ["bash"], cwd=folder, env=env, encoding="utf-8", start_new_session=True, **pipes
        )

    def run(self, command):
        """Its exit code and output. A command that asks for a password gets one."""
        print(f"{{ {command}\n}} <<< '{PASSWORD}'; echo {_ENDED}$?", file=self._bash.stdin, flush=True)
        lines = []
        for line in self._bash.stdout:
            lines.append(line)
            if _ENDED in line:
                break
        output, _, code = "".join(lines).rpartition(_ENDED)
        return int(code), output

    def start(self, command, ready):
        """Run a command that ends in `&`, and wait until it has printed `ready`."""
        log = self._folder / "background.log"
        log.write_text("")
        self.run(f"{command.removesuffix('&')} >> {log.name} 2>&1 &")
        wait_until(lambda: ready in log.read_text("utf-8") or self.run("kill -0 $!")[0], 120, command)
        return self.run("kill -0 $!")[0], log.read_text("utf-8")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.killpg(self._bash.pid, signal.SIGTERM)
        self._bash.communicate()
