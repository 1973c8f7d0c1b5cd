"""The real app in a process of its own."""

import os
import socket
import subprocess
import sys
import time

import httpx


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, seconds=60, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Timed out waiting for {what}"
        time.sleep(0.05)
    return value


class App:
    """`with App(folder, toml) as app:` serves at `app.url`. Its config, database and log are in `folder`."""

    def __init__(self, folder, config, env=None, arguments=()):
        self.folder, self.arguments, self.port = folder, arguments, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {**os.environ, "VLMDIFF_HOME": str(folder / "home"), **(env or {})}
        self.log = folder / "app.log"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "vlmdiff.toml").write_text(config, "utf-8")

    def popen(self, *arguments, **options):
        command = [sys.executable, "-m", "vlmdiff", *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=self.env, **options)

    def command(self, *arguments):
        """Run another vlmdiff command with the same config and database."""
        process = self.popen(*arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        out, err = process.communicate(timeout=600)
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def start(self):
        with self.log.open("ab") as log:
            self.process = self.popen("serve", "--port", self.port, *self.arguments, stdout=log, stderr=log)
        try:
            with httpx.Client(trust_env=False) as client:
                wait_until(lambda: self._is_up(client), 120, "the app to start")
        except BaseException:
            self.kill()
            raise
        return self

    def _is_up(self, client):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return client.get(self.url)
        except httpx.TransportError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.kill()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()
