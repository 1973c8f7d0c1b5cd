"""Writing a batch out: as JSON, as JUnit XML, or for the terminal."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from cli.batches.terminal import print_comparison, print_list, print_summary
from cli.runs.terminal import plain
from storage.batches.queries import SqlBatchQueries
from storage.batches.store import SqlBatchStore
from storage.runs.store import RunStore
from vlmdiff.batches.cases import BadRow, Source
from vlmdiff.batches.reports.comparison import Comparison, compare
from vlmdiff.batches.reports.junit import junit_xml
from vlmdiff.batches.reports.summary import Summary, every_case, summarise
from vlmdiff.batches.store import CaseRow
from vlmdiff.errors import InputError

_LISTED = 50
_BATCH_FIELDS = {"id", "name", "author", "created_at", "plan", "reference", "finished", "note", "notes"}


class Wanted(NamedTuple):
    as_json: bool
    junit: Path | None
    against: str | None

    def prepare(self, store: RunStore) -> None:
        """Fail now, not after hours. This also empties an old report, which CI would take for new."""
        if self.against:
            SqlBatchStore(store).get(self.against)
        if self.junit:
            _write_file(self.junit, ())


def write_batch(store: RunStore, batch_id: str, wanted: Wanted) -> Summary:
    batches, queries = SqlBatchStore(store), SqlBatchQueries(store.database)
    summary, comparison = summarise(batches.get(batch_id), queries), None
    if wanted.junit:
        _write_file(wanted.junit, junit_xml(summary, every_case(summary.batch.id, queries)))
    if wanted.against:
        before = summarise(batches.get(wanted.against), queries)
        try:
            comparison = compare(before, summary, queries)
        except InputError as error:  # the batch's own result still stands
            print(f"vlmdiff: {error}", file=sys.stderr)
    if wanted.as_json:
        _write(_json(summary, comparison, every_case(summary.batch.id, queries)))
    else:
        print_summary(summary, Console(highlight=False))
        if comparison:
            print_comparison(comparison, Console(highlight=False))
    return summary


def _json(summary: Summary, comparison: Comparison | None, rows: Iterable[CaseRow]) -> Iterator[str]:
    batch = summary.batch
    head = {
        **batch.model_dump(mode="json", include=_BATCH_FIELDS),
        "state": batch.status,
        "total": batch.cases,
        "bad_rows": batch.bad_rows,
        **summary.model_dump(mode="json", exclude={"batch", "bad_rows"}),
        "comparison": comparison and comparison.model_dump(mode="json"),
    }
    yield json.dumps(head, ensure_ascii=False).removesuffix("}") + ', "cases": ['
    for place, row in enumerate(rows):
        results = [
            {"backend": m.backend, "outcome": m.outcome, "error": m.error or None}
            | {"causes": [blame.cause for blame in m.blames]}
            for m in row.marks
        ]
        case = row.model_dump(include={"case", "label", "problem", "run_id", "outcome"}) | {
            "results": results
        }
        yield ",\n"[not place :] + json.dumps(case, ensure_ascii=False)
    yield "]}\n"


def write_list(store: RunStore, as_json: bool) -> None:
    batches = SqlBatchStore(store).recent(_LISTED)
    if as_json:
        counts = [{"state": b.status, "total": b.cases, "bad_rows": b.bad_rows} for b in batches]
        listed = [
            b.model_dump(mode="json", include=_BATCH_FIELDS) | c for b, c in zip(batches, counts, strict=True)
        ]
        _write([json.dumps(listed, ensure_ascii=False), "\n"])
    else:
        print_list(batches, Console(highlight=False))


def write_cases(source: Source) -> int:
    """One line of JSON for each case, and problems to standard error. Returns the exit code."""
    say, good, bad = Console(stderr=True, highlight=False, soft_wrap=True), 0, 0
    for entry in source.entries:
        if isinstance(entry, BadRow):
            bad += 1
            say.print(plain(f"{entry.label}: {entry.problem}"))
        else:
            good += 1
            _write([entry.case.model_dump_json(exclude_defaults=True), "\n"])
    for line in (*source.notes, f"{good:,} cases, {bad:,} bad rows."):
        say.print(plain(line))
    return 2 if bad or not good else 0


def _write(pieces: Iterable[str]) -> None:
    sys.stdout.buffer.writelines(piece.encode() for piece in pieces)


def _write_file(path: Path, pieces: Iterable[str]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", encoding="utf-8") as file:
            file.writelines(pieces)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
