"""Writing a batch out: as JSON, as JUnit XML, or for the terminal."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rich.console import Console

from cli.batches.accept import print_acceptance
from cli.batches.terminal import print_comparison, print_list, print_summary
from cli.runs.terminal import plain
from storage.batches.queries import SqlBatchQueries
from storage.batches.store import SqlBatchStore
from storage.runs.store import RunStore
from vlmdiff.batches.accepting.file import Accepted
from vlmdiff.batches.batch import Batch
from vlmdiff.batches.cases import BadRow, Source
from vlmdiff.batches.reports.comparison import Comparison, compare
from vlmdiff.batches.reports.gate import Gate, Gated
from vlmdiff.batches.reports.junit import junit_xml
from vlmdiff.batches.reports.markdown import markdown, shown_outcomes
from vlmdiff.batches.reports.summary import Summary, every_case, summarise
from vlmdiff.batches.reports.tolerances import Tolerances
from vlmdiff.errors import InputError
from vlmdiff.runtime.recorded import GOLDEN

_LISTED = 50
_BATCH_FIELDS = {"id", "name", "author", "created_at", "plan", "reference", "finished", "note", "notes"}
_COST_FIELDS = {"tokens", "top_agreement", "kl", "changed"}


class OutputOptions(NamedTuple):
    as_json: bool
    junit: Path | None
    against: str | None
    tolerances: Tolerances | None = None
    markdown: Path | None = None
    accepted: Accepted | None = None

    def prepare(self, store: RunStore) -> None:
        """Check the options before the batch runs."""
        if self.against:
            SqlBatchStore(store).get(self.against)


def empty_reports(reports: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Done before any file is read, or after an error CI would take an old report for the new one."""
    taken = [path.resolve() for path in inputs if path]
    for report in filter(None, reports):
        if report.resolve() in taken and (report.is_file() or not report.exists()):
            raise InputError(f"The command names {report} twice. Give each report a file of its own.")
        taken.append(report.resolve())
    for report in filter(None, reports):
        _write_file(report, ())


def write_batch(store: RunStore, batch_id: str, options: OutputOptions, gate: Gate | None = None) -> Summary:
    batches, queries = SqlBatchStore(store), SqlBatchQueries(store.database)
    batch, comparison = batches.get(batch_id), None
    if gate is None and (options.accepted or batch.reference == GOLDEN):
        gate = Gate(options.accepted, store.get)
    if gate:
        gated = gate.judged(batch, queries, options.tolerances)
    else:
        gated = Gated(summarise(batch, queries, options.tolerances), partial(every_case, batch.id, queries))
    if options.junit:
        _write_file(options.junit, junit_xml(gated.summary, gated.rows(), gated.changes))
    if options.markdown:
        _write_file(options.markdown, markdown(gated))
    if options.against:
        before = summarise(batches.get(options.against), queries)
        try:
            comparison = compare(before, summarise(batch, queries) if gate else gated.summary, queries)
        except InputError as error:  # the batch's own result still stands
            print(f"vlmdiff: {error}", file=sys.stderr)
    if options.as_json:
        _write(_json(gated, comparison))
    else:
        _print(gated, Console(highlight=False))
        if comparison:
            print_comparison(comparison, Console(highlight=False))
    return gated.summary


def _print(gated: Gated, console: Console) -> None:
    summary = gated.summary
    if gated.acceptance:
        print_acceptance(gated.acceptance, console)
        console.print()
    batch = summary.batch.replace(notes=(*summary.batch.notes, *gated.remarks))
    shown = summary.replace(batch=batch, outcomes=shown_outcomes(gated))
    print_summary(shown, console, with_accepted=gated.acceptance is not None)


def _batch_json(batch: Batch) -> dict[str, object]:
    counts = {"state": batch.status, "total": batch.cases, "bad_rows": batch.bad_rows}
    return batch.model_dump(mode="json", include=_BATCH_FIELDS) | counts


def _json(gated: Gated, comparison: Comparison | None) -> Iterator[str]:
    summary = gated.summary
    head = {
        **_batch_json(summary.batch),
        **summary.model_dump(mode="json", exclude={"batch", "bad_rows"}),
        "comparison": comparison and comparison.model_dump(mode="json"),
    }
    head |= {"coverage": [one.model_dump() for one in gated.coverage]} if gated.coverage else {}
    head |= {"accepted": gated.acceptance.model_dump(mode="json")} if gated.acceptance else {}
    yield json.dumps(head, ensure_ascii=False).removesuffix("}") + ', "cases": ['
    costed = {engine.backend for engine in summary.engines if engine.cost}
    for place, row in enumerate(gated.rows()):
        results = [
            {"backend": result.backend, "outcome": result.outcome, "error": result.error or None}
            | {"causes": [finding.cause for finding in result.findings]}
            | result.score_json()
            | (result.model_dump(include=_COST_FIELDS) if result.backend in costed else {})
            | ({"change": change} if (change := gated.changes.get((row.case, result.backend))) else {})
            for result in row.results
        ]
        case = row.model_dump(include={"case", "label", "columns", "problem", "run_id", "outcome"})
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
