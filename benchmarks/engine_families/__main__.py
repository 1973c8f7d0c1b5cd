"""Run each family in each engine, and rewrite the tables in docs/engines.md.

Exits 1 if a difference is unexplained, or if vlmdiff does not prove a known one and give its fix.
"""

import argparse
import asyncio
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.engine_families import cells, checkpoints, tables
from benchmarks.engine_families.engines import CANNOT_RUN, ENGINES
from tests.support.paths import ROOT

PAGE = ROOT / "docs" / "engines.md"
CELLS = [(e, family) for e in ENGINES for family in checkpoints.FAMILIES if (e, family) not in CANNOT_RUN]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.engine_families", description=__doc__)
    parser.add_argument("--engine", choices=ENGINES, help="run only this engine's cells")
    parser.add_argument("--family", choices=checkpoints.FAMILIES, help="run only this family's cells")
    parser.add_argument("--keep", type=Path, help="a folder for the runs; those in it are not made again")
    asked, measured = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as home:
        os.environ["VLMDIFF_HOME"] = home
        kept = asked.keep or Path(home)
        kept.mkdir(parents=True, exist_ok=True)
        for engine, family in CELLS:
            if asked.engine in (None, engine) and asked.family in (None, family):
                folder = checkpoints.build(family, Path(home, family))
                measured[engine, family] = asyncio.run(cells.measure(engine, folder, kept))
    if len(measured) == len(CELLS):
        PAGE.write_text(tables.filled_in(PAGE.read_text("utf-8"), measured), "utf-8")
    problems = [f"{c.engine}, {c.family}: {problem}" for c in measured.values() for problem in c.problems]
    print(*problems, f"{len(measured)} of {len(CELLS)} cells, {len(problems)} problems.", sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
