"""A launched vLLM finds this plugin on its PYTHONPATH, in the server and in each of its workers.

It needs no flag, so a vLLM that cannot see this folder, as in a container, still starts.
"""

import importlib
import runpy
import sys
import traceback
from pathlib import Path


def register() -> None:
    try:
        main = runpy.run_path(str(Path(__file__).resolve().parents[2] / "workers" / "main.py"))
        if main["PACKAGE"] not in sys.modules:
            main["make_packages"]("vllm")
            for name in ("model", "routes"):
                importlib.import_module(f"{main['PACKAGE']}.vllm.worker.{name}").install()
    except Exception:  # vLLM would not start
        traceback.print_exc()
