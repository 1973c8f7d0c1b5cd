"""`python -m benchmarks.large_inputs [--scale 10] [GROUP ...]`. Exits 1 if a target is missed.

A group is a module with `async def figures(folder, scale)`, which yields Figures.
"""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

from benchmarks.large_inputs import documents, long_answers, replay_memory, stored_pixels

GROUPS = {
    "replay_memory": replay_memory,
    "long_answers": long_answers,
    "documents": documents,
    "stored_pixels": stored_pixels,
}


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)}; else all")
    parser.add_argument("--scale", type=int, default=1, help="makes answers this many times as long")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - GROUPS.keys():
        parser.error(f"there is no group {', '.join(sorted(unknown))}")
    missed = 0
    for name in arguments.groups or GROUPS:
        with tempfile.TemporaryDirectory() as folder:
            async for figure in GROUPS[name].figures(Path(folder), arguments.scale):
                print(figure, flush=True)
                missed += figure.missed
    print(f"Targets missed: {missed}.")
    return bool(missed)


sys.exit(asyncio.run(main()))
