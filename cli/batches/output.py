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
from vlmdiff.batches.batch import Batch
from vlmdiff.batches.cases import BadRow, Source
from vlmdiff.batches.reports.comparison import Comparison, compare
from vlmdiff.batches.reports.junit import junit_xml
from vlmdiff.batches.reports.summary import Summary, every_case, summarise
from vlmdiff.batches.reports.tolerances import Tolerances
from vlmdiff.batches.store import CaseRow
from vlmdiff.errors import InputError

_LISTED = 50
_BATCH_FIELDS = {"id", "name", "author", "created_at", "plan", "reference", "finished", "note", "notes"}
_COST_FIELDS = {"tokens", "top_agreement", "kl", "changed"}


class OutputOptions(NamedTuple):
    as_json: bool
    junit: Path | None
    against: str | None
    tolerances: Tolerances | None = None

    def prepare(self, store: RunStore) -> None:
        """Check the options before the batch runs, and empty an old JUnit file that CI would take for new."""
        if self.against:
            SqlBatchStore(store).get(self.against)
        if self.junit:
            _write_file(self.junit, ())


def write_batch(store: RunStore, batch_id: str, options: OutputOptions) -> Summary:
    batches, queries = SqlBatchStore(store), SqlBatchQueries(store.database)
    summary, comparison = summarise(batches.get(batch_id), queries, options.tolerances), None
    if options.junit:
        _write_file(options.junit, junit_xml(summary, every_case(summary.batch.id, queries)))
    if options.against:
        before = summarise(batches.get(options.against), queries)
        try:
            comparison = compare(before, summary, queries)
        except InputError as error:  # the batch's own result still stands
            print(f"vlmdiff: {error}", file=sys.stderr)
    if options.as_json:
        _write(_json(summary, comparison, every_case(summary.batch.id, queries)))
    else:
        print_summary(summary, Console(highlight=False))
        if comparison:
            print_comparison(comparison, Console(highlight=False))
    return summary


def _batch_json(batch: Batch) -> dict[str, object]:
    counts = {"state": batch.status, "total": batch.cases, "bad_rows": batch.bad_rows}
    return batch.model_dump(mode="json", include=_BATCH_FIELDS) | counts


def _json(summary: Summary, comparison: Comparison | None, rows: Iterable[CaseRow]) -> Iterator[str]:
    head = {
        **_batch_json(summary.batch),
        **summary.model_dump(mode="json", exclude={"batch", "bad_rows"}),
        "comparison": comparison and comparison.model_dump(mode="json"),
    }
    yield json.dumps(head, ensure_ascii=False).removesuffix("}") + ', "cases": ['
    costed = {engine.backend for engine in summary.engines if engine.cost}
    for place, row in enumerate(rows):
        results = [
            {"backend": result.backend, "outcome": result.outcome, "error": result.error or None}
            | {"causes": [finding.cause for finding in result.findings]}
            | (result.model_dump(include=_COST_FIELDS) if result.backend in costed else {})
            for result in row.results
        ]
        case = row.model_dump(include={"case", "label", "problem", "run_id", "outcome"})
        yield ",\n"[not place :] + json.dumps(case | {"results": results}, ensure_ascii=False)
    yield "]}\n"


def write_list(store: RunStore, as_json: bool) -> None:
    batches = SqlBatchStore(store).recent(_LISTED)
    if as_json:
        _write([json.dumps(list(map(_batch_json, batches)), ensure_ascii=False), "\n"])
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
