"""Start a worker: `python main.py ENGINE --port P` serves backends/ENGINE/worker/engine.py.

The token and the settings (JSON) come in VLMDIFF_WORKER_TOKEN and VLMDIFF_WORKER_SETTINGS,
because a command line is visible to every user of the machine.
"""

import argparse
import importlib
import json
import os
import sys
import types
from pathlib import Path

PACKAGE = "vlmdiff_worker"


def make_packages(engine: str) -> None:
    """backends/ must stay off the import path, where its transformers/ would shadow the library. Its
    packages are made by hand under another name, because their __init__ files belong to the app.
    """
    folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    for parts in ((), ("workers",), (engine,), (engine, "worker")):
        name = ".".join((PACKAGE, *parts))
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(folder.parent.joinpath(*parts))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, required=True)
    arguments = parser.parse_args()
    token = os.environ.pop("VLMDIFF_WORKER_TOKEN", "")
    if not token:
        parser.error("set VLMDIFF_WORKER_TOKEN")
    settings = json.loads(os.environ.pop("VLMDIFF_WORKER_SETTINGS", "{}"))

    make_packages(arguments.engine)

    def load(report: object) -> object:
        return importlib.import_module(f"{PACKAGE}.{arguments.engine}.worker.engine").load(settings, report)

    importlib.import_module(f"{PACKAGE}.workers.server").serve(load, arguments.host, arguments.port, token)


if __name__ == "__main__":
    main()
