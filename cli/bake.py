"""`python -m cli.bake vllm lmdeploy` builds engines' environments for an image. It needs no GPU."""

import asyncio
import sys
import tempfile
from pathlib import Path

from backends.launch.install.environments import PACKAGES, official_python
from vlmdiff.errors import VlmdiffError


def main(engines: list[str]) -> None:
    versions = {engine: package.version for engine, package in PACKAGES.items() if package.version}
    if unknown := sorted(set(engines) - set(versions)):
        sys.exit(f"Cannot bake in {', '.join(unknown)}. The engines are: {', '.join(versions)}.")
    for engine in engines:
        print(f"Installing {engine} {versions[engine]}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            try:
                asyncio.run(official_python(engine, versions[engine], Path(folder, "log"), lambda _: None))
            except VlmdiffError as error:
                sys.exit(str(error))


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]).replace(",", " ").split())
