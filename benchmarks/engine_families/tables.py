"""The generated parts of docs/engines.md."""

import re
from collections.abc import Iterable, Mapping, Sequence

from benchmarks.engine_families.cells import Cell
from benchmarks.engine_families.checkpoints import FAMILIES
from benchmarks.engine_families.engines import CANNOT_RUN, ENGINES

Cells = Mapping[tuple[str, str], Cell]


def filled_in(page: str, cells: Cells) -> str:
    for name, table in (("cells", _cells(cells)), ("differences", _differences(cells))):
        before, after = re.split(rf"<!-- generated: {name} -->.*?<!-- end -->", page, flags=re.S)
        page = f"{before}<!-- generated: {name} -->\n{table}\n<!-- end -->{after}"
    return page


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


def _cells(cells: Cells) -> str:
    versions = {cell.engine: cell.version for cell in cells.values()}
    head = ["", *(f"{title} {versions[engine]}" for engine, title in ENGINES.items())]
    rows = ([title, *(_outcome(cells, e, family) for e in ENGINES)] for family, title in FAMILIES.items())
    return _table(head, rows)


def _outcome(cells: Cells, engine: str, family: str) -> str:
    if (engine, family) in CANNOT_RUN:
        return f"not run: {CANNOT_RUN[engine, family]}"
    cell = cells[engine, family]
    if cell.problems:
        return f"**{'; '.join(cell.problems)}**"
    differing = [name for name, verdict in cell.verdicts.items() if verdict not in ("identical", "noise")]
    return f"**differs** on {_some(differing, cell)}" if differing else "agrees"


def _some(requests: Sequence[str], cell: Cell) -> str:
    return "all four" if len(requests) == len(cell.verdicts) else ", ".join(requests)


def _differences(cells: Cells) -> str:
    head = ["engine and family", "what it does", "source", "shows on", "vlmdiff proves", "removed by"]
    rows = (
        [
            f"{ENGINES[cell.engine]}, {FAMILIES[cell.family]}",
            *(one.what, one.source, _some(one.shows_on, cell), one.finding, one.remedy),
        ]
        for cell in cells.values()
        for one in cell.differences
    )
    return _table(head, rows)
