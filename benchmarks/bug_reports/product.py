"""Running vlmdiff: one float32 worker as the reference, and a fresh runner and database for each case."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tomlkit

from benchmarks.bug_reports.case import Case
from benchmarks.bug_reports.own_engine import toy
from benchmarks.bug_reports.own_engine.server import serving
from benchmarks.bug_reports.own_engine.toy import Json
from cli.runs.compare import compare
from cli.wiring import read_config
from vlmdiff.inputs.openai_format import parse_body
from vlmdiff.schema.run import Run

TOKEN = "VLMDIFF_WORKER_TOKEN"
SCRIPT = Path(__file__).with_name("script") / "full_view.py"
REFERENCE = {"engine": "transformers", "dtype": "float32"}


def _write_config(folder: str, backends: Json) -> Path:
    path = Path(folder, "vlmdiff.toml")
    path.write_text(tomlkit.dumps({"model": str(toy.FOLDER), "backends": backends}))
    return path


@contextmanager
def reference_worker() -> Iterator[str]:
    os.environ.update({TOKEN: secrets.token_hex(24), "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"})
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        config = _write_config(folder, {"hf": REFERENCE | {"device": "cpu"}})
        command = [sys.executable, "-m", "vlmdiff", "worker", "--config", str(config), "--port", str(port)]
        env = os.environ | {"VLMDIFF_HOME": folder}
        with subprocess.Popen(command, cwd=toy.ROOT, env=env, stdout=subprocess.PIPE, text=True) as worker:
            try:
                if not any("is ready" in line for line in worker.stdout or ()):
                    raise RuntimeError("The reference did not start.")
                yield f"http://127.0.0.1:{port}"
            finally:
                worker.terminate()


def diagnose(case: Case, view: str, reference: str) -> Run:
    """What `vlmdiff run --request` does."""
    with tempfile.TemporaryDirectory() as folder, serving(case.start(), view, case.habit) as url:
        os.environ["VLMDIFF_HOME"] = folder
        columns: dict[str, Json] = {
            "plain": {"engine": "openai", "url": url},
            "full": {"engine": "script", "script": str(SCRIPT), "device": "cpu", "options": {"url": url}},
        }
        backends = {
            "hf": REFERENCE | {"url": reference, "api_key_env": TOKEN},
            "server": columns[view] | {"dtype": case.dtype},
        }
        config, _ = read_config(_write_config(folder, backends))
        return compare(config, parse_body(case.request, config.limits), None, None, "full")
