"""BatchStore in SQL. Every write locks the batch's own row first."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from storage.batches import rows
from storage.batches.scores import read_stored_cases, write_scores
from storage.runs import rows as run_rows
from storage.runs.deletion import delete_runs, delete_unused_blobs
from storage.runs.store import RunStore
from storage.schema import review
from storage.schema.batches import batches, case_columns, cases, pending, pending_blobs, results
from storage.schema.history import notes, tags
from storage.schema.runs import runs
from vlmdiff.batches.batch import STOPPED_READING, UNDER_WAY, Batch, BatchState
from vlmdiff.batches.cases import BadRow, Case, LoadedCase
from vlmdiff.batches.scores import Scored
from vlmdiff.batches.store import FinishedCase, StoredCase
from vlmdiff.errors import BusyError, NotFoundError
from vlmdiff.schema.run import Run
from vlmdiff.sentences import say, to_stored

_AT_ONCE = 32
_RECONFIGURED = say(
    "It was resumed under another config after {count:,} case(s), so its figures mix the two."
)

_ANNOTATED = sa.or_(*(sa.exists().where(t.c.run_seq == runs.c.seq) for t in (review.items, notes, tags)))
"""When such a run is replaced, it leaves its batch instead of being deleted."""


class SqlBatchStore:
    def __init__(self, store: RunStore) -> None:
        self._runs = store
        self.database, self.owner = store.database, store.owner

    def create(self, batch: Batch) -> None:
        with self.database.write() as connection:
            self.owner.beat(connection)
            connection.execute(batches.insert().values(**rows.batch_columns(batch), owner=self.owner.id))

    def add(self, batch_id: str, entries: Sequence[LoadedCase | BadRow]) -> bool:
        with self.database.write() as connection:
            batch = _locked(connection, batch_id)
            if batch is None or batch.state != "reading":
                return False
            numbered = list(enumerate(entries, batch.cases + batch.bad_rows))
            good = [(index, entry) for index, entry in numbered if isinstance(entry, LoadedCase)]
            connection.execute(
                cases.insert().values(batch_id=batch_id), [_case_row(*pair) for pair in numbered]
            )
            cells = [
                {"case_index": index, "name": name, "value": value}
                for index, entry in good
                for name, value in entry.case.columns.items()
            ]
            if cells:
                connection.execute(case_columns.insert().values(batch_id=batch_id), cells)
            blobs = {name: data for _, entry in good for name, data in entry.blobs.items()}
            run_rows.put_blobs(self.database, connection, blobs)
            rows.add_pending(connection, batch_id, [(index, entry.case) for index, entry in good])
            counts = {"cases": batch.cases + len(good), "bad_rows": batch.bad_rows + len(entries) - len(good)}
            connection.execute(_update(batch_id).values(counts))
            return True

    def seal(self, batch_id: str, fingerprint: str, notes: Sequence[str]) -> None:
        reading = _update(batch_id).where(batches.c.state == "reading")
        stored = list(map(to_stored, notes))
        self.database.execute(reading.values(state="running", fingerprint=fingerprint, notes=stored))

    def abort(self, batch_id: str, why: str) -> None:
        unread = _update(batch_id).where(batches.c.state.in_(["reading", "failed"]))
        if self.database.execute(unread.values(state="failed", note=why, owner=None, cases=0, bad_rows=0)):
            self._drop_cases(batch_id)

    def clear_unread(self) -> None:
        has_cases = sa.exists().where(cases.c.batch_id == batches.c.id)
        unread = (batches.c.state == "reading") | ((batches.c.state == "failed") & has_cases)
        for batch_id, note in self.database.rows(
            sa.select(batches.c.id, batches.c.note).where(unread, ~rows.ATTENDED)
        ):
            self.abort(batch_id, note or STOPPED_READING)

    def get(self, batch_id: str) -> Batch:
        with self.database.read() as connection:
            full_id = run_rows.by_prefix(connection, batches.c.id, batch_id, say("batch")).id
            found = rows.read_batches(connection, batches.c.id == full_id, 1)
        if not found:  # on PostgreSQL, another process can delete it between the two statements
            raise NotFoundError(say("The batch has just been deleted."))
        return found[0]

    def recent(self, limit: int, offset: int = 0) -> list[Batch]:
        with self.database.read() as connection:
            return rows.read_batches(connection, sa.true(), limit, offset)

    def under_way(self) -> list[Batch]:
        with self.database.read() as connection:
            return rows.read_batches(connection, batches.c.state.in_(UNDER_WAY), None)

    def claim(self, batch_id: str) -> bool:
        with self.database.write() as connection:
            self.owner.beat(connection)
            _locked(connection, batch_id)
            free = ~rows.ATTENDED | (batches.c.owner == self.owner.id)
            row = _update(batch_id).where(batches.c.state.in_(["running", "diagnosing"]), free)
            return bool(connection.execute(row.values(owner=self.owner.id, seconds_left=None)).rowcount)

    def pending(self, batch_id: str, after: int) -> list[tuple[int, Case]]:
        later = sa.select(pending).where(pending.c.batch_id == batch_id, pending.c.case_index > after)
        found = self.database.rows(later.order_by(pending.c.case_index).limit(_AT_ONCE))
        return [(row.case_index, rows.read_case(row.body)) for row in found]

    def loose_runs(self, batch_id: str) -> list[Run]:
        with self.database.read() as connection:
            seqs = connection.scalars(_uncounted(batch_id).where(_has_case(pending))).all()
            return [run_rows.read_run(connection, seq) for seq in seqs]

    def sweep(self, batch_id: str) -> None:
        others = sa.exists().where(batches.c.id == batch_id, batches.c.owner != self.owner.id)
        mine = ~others | (runs.c.owner == self.owner.id)
        known_case = _has_case(pending) | _has_case(results)  # false for a run deleted and imported again
        replaced = _uncounted(batch_id).where(mine, known_case)
        with self.database.write() as connection:
            for seq in connection.scalars(replaced.where(_ANNOTATED)).all():
                self._runs.detach(connection, seq)
            seqs = connection.scalars(replaced).all()
        delete_runs(self.database, seqs)

    def record(
        self, batch_id: str, ended: Sequence[FinishedCase], seconds_left: float | None, note: str
    ) -> bool:
        with self.database.write() as connection:
            batch = _locked(connection, batch_id)
            if batch is None or batch.owner != self.owner.id:
                return False
            done, refused = _end_cases(connection, batch_id, ended) if ended else (0, 0)
            values = {
                "finished": batch.finished + done,
                "cases": batch.cases - refused,
                "bad_rows": batch.bad_rows + refused,
            }
            if batch.state in UNDER_WAY:
                values |= {"seconds_left": seconds_left, "note": note}
            connection.execute(_update(batch_id).values(values))
            return batch.state in UNDER_WAY

    def advance(self, batch_id: str, state: BatchState, note: str = "") -> None:
        mine = _update(batch_id).where(batches.c.owner == self.owner.id, batches.c.state.in_(UNDER_WAY))
        self.database.execute(mine.values(state=state, note=run_rows.without_nul(note), seconds_left=None))

    def release(self, batch_id: str) -> None:
        self.database.execute(_update(batch_id).where(batches.c.owner == self.owner.id).values(owner=None))

    def cancel(self, batch_id: str) -> None:
        unread = batches.c.state == "reading"
        note = sa.case((unread, "It was cancelled while its cases were being read."), else_="")
        state = sa.case((unread, "failed"), else_="cancelled")
        under_way = _update(batch_id).where(batches.c.state.in_(UNDER_WAY))
        self.database.execute(under_way.values(state=state, note=note))

    def reopen(self, batch_id: str, setup: str, retry_errors: bool) -> None:
        while retry_errors and self._requeue_errors(batch_id):
            pass
        at_work = rows.ATTENDED & batches.c.state.in_(UNDER_WAY)
        with self.database.write() as connection:
            if (batch := _locked(connection, batch_id)) is None:
                return
            notes = [
                *batch.notes,
                *[_RECONFIGURED.format(count=batch.finished)] * bool(batch.finished and setup != batch.setup),
            ]
            connection.execute(
                _update(batch_id)
                .where(~at_work)
                .values(state="running", setup=setup, note="", notes=list(map(to_stored, notes)))
            )

    def _requeue_errors(self, batch_id: str) -> int:
        """Make some failed cases pending again, and return how many. `sweep` later deletes their runs."""
        failed = sa.select(results.c.case_index, results.c.run_seq).where(
            results.c.batch_id == batch_id, results.c.position == 0, results.c.overall == "error"
        )
        with self.database.write() as connection:
            _locked(connection, batch_id)
            if connection.scalar(sa.exists().where(batches.c.id == batch_id, rows.ATTENDED).select()):
                raise BusyError(say("The batch is still running. Retry its errors once it has ended."))
            found = connection.execute(failed.limit(_AT_ONCE)).all()
            again = [(index, _case_of(run_rows.read_run(connection, seq))) for index, seq in found]
            rows.add_pending(connection, batch_id, again)
            connection.execute(results.delete().where(results.c.run_seq.in_([seq for _, seq in found])))
            state = {"state": "stopped"} if found else {}
            connection.execute(_update(batch_id).values(finished=batches.c.finished - len(found), **state))
            return len(found)

    def stored_cases(
        self, batch_id: str, after: int, limit: int, only_unread: bool = False
    ) -> list[StoredCase]:
        with self.database.read() as connection:
            return read_stored_cases(connection, batch_id, after, limit, only_unread)

    def set_scores(self, batch_id: str, case: int, scores: Mapping[str, Scored], by_a_person: bool) -> None:
        with self.database.write() as connection:
            if batch := _locked(connection, batch_id):
                write_scores(connection, batch, case, scores, by_a_person)

    def delete(self, batch_id: str) -> None:
        seqs = self.database.scalars(sa.select(runs.c.seq).where(runs.c.batch_id == batch_id))
        delete_runs(self.database, seqs)
        self._drop_cases(batch_id)
        self.database.execute(batches.delete().where(batches.c.id == batch_id))

    def _drop_cases(self, batch_id: str) -> None:
        """Use short transactions, so that other writers never wait long."""
        some = sa.select(cases.c.case_index).where(cases.c.batch_id == batch_id).limit(500)
        while True:
            with self.database.write() as connection:
                if not (indexes := connection.scalars(some).all()):
                    return
                names = _blobs_of(connection, batch_id, indexes)
                connection.execute(cases.delete().where(_among(cases, batch_id, indexes)))
                delete_unused_blobs(connection, names)


def _update(batch_id: str) -> sa.Update:
    return batches.update().where(batches.c.id == batch_id)


def _locked(connection: sa.Connection, batch_id: str) -> sa.Row[Any] | None:
    return connection.execute(sa.select(batches).where(batches.c.id == batch_id).with_for_update()).first()


def _among(table: sa.Table, batch_id: str, indexes: Sequence[int]) -> sa.ColumnElement[bool]:
    return (table.c.batch_id == batch_id) & table.c.case_index.in_(indexes)


def _blobs_of(connection: sa.Connection, batch_id: str, indexes: Sequence[int]) -> set[str]:
    query = sa.select(pending_blobs.c.sha256).where(_among(pending_blobs, batch_id, indexes))
    return set(connection.scalars(query))


def _uncounted(batch_id: str) -> sa.Select[Any]:
    counted = sa.exists().where(results.c.run_seq == runs.c.seq)
    return sa.select(runs.c.seq).where(runs.c.batch_id == batch_id, ~counted)


def _has_case(table: sa.Table) -> sa.Exists:
    return sa.exists().where(table.c.batch_id == runs.c.batch_id, table.c.case_index == runs.c.case_index)


def _case_row(index: int, entry: LoadedCase | BadRow) -> dict[str, Any]:
    if isinstance(entry, LoadedCase):
        return {"case_index": index, "label": entry.case.label, "key": entry.case.key(), "problem": None}
    return {"case_index": index, "label": entry.label, "key": None, "problem": entry.problem}


def _case_of(run: Run) -> Case:
    request = run.request
    return Case(
        label=run.origin.case_label,
        conversation=request.conversation,
        decoding=request.decoding,
        expected=run.origin.expected,
        also_accepted=run.origin.also_accepted,
    )


def _end_cases(connection: sa.Connection, batch_id: str, ended: Sequence[FinishedCase]) -> tuple[int, int]:
    """Return how many cases ran and how many were refused, without those that had already ended."""
    named = sa.select(runs.c.id, runs.c.seq).where(runs.c.id.in_([end.run_id for end in ended]))
    seqs = {row.id: row.seq for row in connection.execute(named.with_for_update(read=True))}
    runless = [end.case for end in ended if end.run_id not in seqs]
    unused = _blobs_of(connection, batch_id, runless) if runless else set()
    gone = pending.delete().where(_among(pending, batch_id, [end.case for end in ended]))
    fresh = set(connection.scalars(gone.returning(pending.c.case_index)))
    ended = [end for end in ended if end.case in fresh]
    values = [
        rows.result_columns(result)
        | {"case_index": end.case, "run_seq": seqs[end.run_id], "position": position}
        for end in ended
        if end.run_id in seqs
        for position, result in enumerate(end.results)
    ]
    if values:
        connection.execute(results.insert().values(batch_id=batch_id), values)
    refused = [end for end in ended if end.problem]
    for end in refused:
        connection.execute(
            cases.update().where(_among(cases, batch_id, [end.case])).values(problem=end.problem)
        )
    delete_unused_blobs(connection, unused)
    return len(ended) - len(refused), len(refused)
