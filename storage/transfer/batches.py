"""A run's batch, as it travels with the run in an export."""

from collections.abc import Iterator

import sqlalchemy as sa
from pydantic import Field

from storage.batches import rows
from storage.batches.diagnoses import index_diagnosis
from storage.db.database import Database
from storage.runs.rows import without_nul
from storage.schema.batches import batches, case_columns, cases, pending, results
from vlmdiff.batches.batch import Batch, Plan
from vlmdiff.batches.cases import Case
from vlmdiff.batches.results import CaseResult, results_of
from vlmdiff.schema.run import Run
from vlmdiff.sentences import say
from vlmdiff.values import Said, Value, when_used

_REBUILT = "rebuilt on import"
"""The fingerprint of a batch that an earlier release's export named, but did not hold."""


class BadCase(Value):
    case: int = Field(ge=0, lt=2**31)
    label: Said
    problem: Said


class InBatch(Value):
    batch: Batch
    label: Said
    key: str | None = Field(max_length=32)
    columns: dict[str, str]
    results: tuple[CaseResult, ...]
    bad_rows: tuple[BadCase, ...] = when_used(())
    """Only beside the first run of the batch in an export."""

    @property
    def is_only_rebuilt(self) -> bool:
        """It holds nothing that the next import would not work out again."""
        by_the_rules = (one.scorer in (None, "rules") and not one.tolerance for one in self.results)
        return self.batch.fingerprint == _REBUILT and all(by_the_rules)

    def problems(self, run: Run) -> Iterator[str]:
        batch = self.batch
        if batch.id != run.origin.batch_id or run.origin.case is None:
            yield "has a batch that is not its own"
        if [result.backend for result in self.results] != [result.backend for result in run.results]:
            yield "does not have one score for each of its columns"
        counts = (batch.cases, batch.finished, batch.bad_rows)
        if batch.created_at.tzinfo is None or not all(0 <= count < 2**31 for count in counts):
            yield "has a batch whose date or counts are out of range"
        digests = (text for r in self.results for text in (r.group, r.answer, r.expected or ""))
        if any(len(text) > 16 for text in digests) or max(len(batch.setup), len(batch.fingerprint)) > 64:
            yield "has a batch with a digest that is too long"
        if "\\u0000" in self.model_dump_json(exclude={"results"}):
            yield "has a batch that holds a NUL"


def read_in_batch(connection: sa.Connection, seq: int) -> InBatch | None:
    marks = connection.execute(sa.select(results).filter_by(run_seq=seq).order_by(results.c.position)).all()
    if not marks or not (found := rows.read_batches(connection, batches.c.id == marks[0].batch_id, 1)):
        return None
    which = {"batch_id": marks[0].batch_id, "case_index": marks[0].case_index}
    case = connection.execute(sa.select(cases).filter_by(**which)).one()
    columns = connection.execute(sa.select(case_columns.c.name, case_columns.c.value).filter_by(**which))
    return InBatch(
        batch=found[0].replace(attended=False),
        label=case.label,
        key=case.key,
        columns={row.name: row.value for row in columns},
        results=tuple(rows.read_result(mark._mapping) for mark in marks),
    )


def read_bad_rows(connection: sa.Connection, batch_id: str) -> tuple[BadCase, ...]:
    bad = sa.select(cases).filter_by(batch_id=batch_id).where(cases.c.problem.is_not(None))
    found = connection.execute(bad.order_by(cases.c.case_index))
    return tuple(BadCase(case=row.case_index, label=row.label, problem=row.problem) for row in found)


def rebuilt(run: Run) -> InBatch | None:
    """For a run that names a batch and does not carry it. Today's rules score it."""
    origin = run.origin
    if not origin.batch_id or origin.case is None or run.state != "done":
        return None
    batch = Batch(
        id=origin.batch_id,
        name=without_nul(origin.batch_name or origin.batch_id),
        author=origin.author,
        created_at=run.created_at,
        plan=Plan(backends=tuple(result.backend for result in run.results)),
        reference=run.reference,
        setup="",
        fingerprint=_REBUILT,
        state="done",
        notes=(
            say("The export did not hold this batch, so it was rebuilt from the runs that were imported."),
        ),
    )
    label = without_nul(origin.case_label or f"case {origin.case + 1}")
    key = Case(label=label, conversation=run.request.conversation).key()
    return InBatch(batch=batch, label=label, key=key, columns={}, results=tuple(results_of(run)))


def join_batch(database: Database, connection: sa.Connection, seq: int, run: Run, given: InBatch) -> None:
    """A batch that is already here stays as it is, and gains only a case that it has no run for."""

    def add(table: sa.Table, **row: object) -> None:
        connection.execute(database.insert(table).values(row).on_conflict_do_nothing())

    batch = given.batch
    if batch.state != "done":  # Its other cases are not in the export, so it cannot be resumed.
        batch = batch.replace(state="done", note=say("It had not reached its end when it was exported."))
    add(batches, **rows.batch_columns(batch))
    which = {"batch_id": batch.id, "case_index": run.origin.case}
    for bad in given.bad_rows:
        add(cases, batch_id=batch.id, case_index=bad.case, label=bad.label, problem=bad.problem)
    if any(
        connection.execute(sa.select(t.c.case_index).filter_by(**which)).first() for t in (results, pending)
    ):
        return
    if not connection.execute(sa.select(cases.c.label).filter_by(**which)).first():
        counts = {"cases": batches.c.cases + 1, "finished": batches.c.finished + 1}
        connection.execute(batches.update().filter_by(id=batch.id, fingerprint=_REBUILT).values(counts))
        add(cases, **which, label=given.label, key=given.key)
    for name, value in given.columns.items():
        add(case_columns, **which, name=name, value=value)
    for position, result in enumerate(given.results):
        add(results, **which, **rows.result_columns(result), run_seq=seq, position=position)
    index_diagnosis(connection, seq, run)
