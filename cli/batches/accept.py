"""`vlmdiff accept`, and what `check` prints of accepted differences."""

import json
from pathlib import Path

from rich.console import Console

from cli.runs.terminal import plain
from storage.batches.queries import SqlBatchQueries
from storage.batches.store import SqlBatchStore
from storage.runs.store import RunStore
from vlmdiff.batches.accepting.file import Accepted, read_accepted
from vlmdiff.batches.accepting.taking import taken
from vlmdiff.batches.reports.files import replacing
from vlmdiff.batches.reports.gate import Acceptance
from vlmdiff.batches.reports.summary import summarise
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits

_MOST_NAMED = 10
_STATES = {
    "as accepted": "Accepted",
    "changed": "Accepted, and its cases have changed",
    "gone": "Gone, so accept this batch to drop it from the file",
    "not run": "Accepted, and none of its cases ran",
}


def accept(store: RunStore, batch_id: str, output: Path, limits: Limits, as_json: bool) -> None:
    queries = SqlBatchQueries(store.database)
    summary = summarise(SqlBatchStore(store).get(batch_id), queries)
    accepted, left_out, dropped = taken(summary, queries, store.get, _earlier(output, limits))
    if left_out and not accepted.cases:
        raise InputError(f"Nothing in batch {summary.batch.id} can be accepted: {'; '.join(left_out)}.")
    with replacing(output) as file:
        file.writelines(piece.encode() for piece in accepted.as_toml())
    cases = sum(map(len, accepted.cases.values()))
    if as_json:
        differences = [one.model_dump(mode="json") for one in accepted.difference]
        counts = {why: len(labels) for why, labels in left_out.items()}
        written = {"file": str(output), "cases": cases, "differences": differences, "left_out": counts}
        print(json.dumps(written | {"dropped": [one.model_dump(mode="json") for one in dropped]}))
        return
    lines = [f"Wrote {output}: {len(accepted.difference):,} difference(s) in {cases:,} case(s)."]
    lines += [f"  {one.cases:,} case(s): {one.summary}" for one in accepted.difference]
    for why, labels in left_out.items():
        lines += [f"{len(labels):,} case(s) are left out, and will not pass: {why}."]
        lines += [f"  {' '.join(label.split())}" for label in labels[:_MOST_NAMED]]
    lines += [
        f"No longer in the file: {one.summary}{f' Its note was: {one.note}' * bool(one.note)}"
        for one in dropped
    ]
    Console(highlight=False, soft_wrap=True).print(plain("\n".join(lines)))


def _earlier(output: Path, limits: Limits) -> Accepted:
    """Only an accept file is written over, and only one whose notes can be kept."""
    if not (output.is_file() and output.stat().st_size):
        return Accepted()
    try:
        return read_accepted(output, limits)
    except InputError as error:
        raise InputError(
            f"{error} It was left as it is. Mend or delete it, or give -o another name."
        ) from None


def print_acceptance(acceptance: Acceptance, console: Console) -> None:
    for one in acceptance.differences:
        count = f" ({one.cases:,} case(s))" * bool(one.cases)
        style = "green" if one.state == "gone" else "dim"
        console.print(plain(f"{_STATES[one.state]}{count}: {one.summary}", style), soft_wrap=True)
    for new in acceptance.unaccepted:
        console.print(plain(f"Not accepted: {new.cases:,} case(s) of {new.backend}.", "bold"))
        first = f"The first is {' '.join(new.label.split())}: vlmdiff show {new.run_id}"
        console.print(plain(f"  {new.reason}\n  {first}"), soft_wrap=True)
