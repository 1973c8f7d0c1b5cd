"""The domain's BatchQueries, in SQL. Counting is left to the database, so memory stays flat."""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from storage.batches import rows
from storage.db.database import Database
from storage.schema.batches import cases, marks
from storage.schema.runs import runs
from vlmdiff.batches.reports.comparison import SEVERITY
from vlmdiff.batches.results import Outcome
from vlmdiff.batches.store import CaseFilter, CaseRow, Change, Figures, Latency, Shift, Tally

_COUNT = sa.func.count().label("count")


class SqlBatchQueries:
    def __init__(self, database: Database) -> None:
        self.database = database

    def _all(self, query: sa.Select[Any]) -> list[Any]:
        with self.database.read() as connection:
            return list(connection.execute(query))

    def _counts(self, where: Any, *by: sa.ColumnElement[Any], limit: int | None = None) -> list[Any]:
        present = (column.is_not(None) for column in by)
        query = sa.select(*by, _COUNT).where(where, *present).group_by(*by).order_by(_COUNT.desc(), *by)
        return self._all(query.limit(limit))

    def overall(self, batch_id: str) -> dict[Outcome, int]:
        return dict(self._counts((marks.c.batch_id == batch_id) & (marks.c.position == 0), marks.c.overall))

    def tallies(self, batch_id: str) -> list[Tally]:
        by = (marks.c.backend, marks.c.group, marks.c.kind)
        first = sa.func.min(marks.c.case_index).label("first")
        counted = sa.select(*by, _COUNT, first).where(marks.c.batch_id == batch_id).group_by(*by).subquery()
        example = (marks.c.case_index == counted.c.first) & (marks.c.backend == counted.c.backend)
        query = (
            sa.select(*by, marks.c.outcome, marks.c.diagnosed, marks.c.blames, counted.c["count"])
            .add_columns(runs.c.id.label("run_id"))
            .join_from(counted, marks, example & (marks.c.batch_id == batch_id))
            .join(runs, runs.c.seq == marks.c.run_seq)
            .order_by(counted.c.first)
        )
        return [
            Tally(**row._asdict() | {"blames": rows.BLAMES.validate_json(row.blames)})
            for row in self._all(query)
        ]

    def figures(self, batch_id: str, backend: str) -> Figures:
        its = (marks.c.batch_id == batch_id) & (marks.c.backend == backend)
        drift: dict[int, dict[Outcome, int]] = defaultdict(dict)
        for band, outcome, count in sorted(self._counts(its, marks.c.drift_band, marks.c.outcome)):
            drift[band][outcome] = count
        seconds = self._percentiles(its, marks.c.seconds, 50, 95)
        first_token = next(iter(self._percentiles(its, marks.c.first_token, 50)), None)
        return Figures(
            engines=tuple(name for name, _ in self._counts(its & (marks.c.engine != ""), marks.c.engine)),
            matches=dict(self._counts(its, marks.c["match"])),
            drift=drift,
            errors=dict(self._counts(its & (marks.c.error != ""), marks.c.error, limit=3)),
            latency=Latency(median=seconds[0], p95=seconds[-1], first_token=first_token) if seconds else None,
        )

    def _percentiles(self, where: Any, column: sa.Column[float], *wanted: int) -> list[float]:
        """By nearest rank."""
        with self.database.read() as connection:
            count = connection.scalar(sa.select(sa.func.count(column)).where(where)) or 0
            ordered = sa.select(column).where(where, column.is_not(None)).order_by(column).limit(1)
            ranks = (-(-count * share // 100) for share in wanted if count)
            return [value for rank in ranks for value in connection.scalars(ordered.offset(rank - 1))]

    def undiagnosed(self, batch_id: str, backend: str, group: str, limit: int) -> list[str]:
        its = (marks.c.batch_id == batch_id, marks.c.backend == backend, marks.c.group == group)
        query = sa.select(runs.c.id).join_from(marks, runs).where(*its, ~marks.c.diagnosed)
        return [row.id for row in self._all(query.order_by(runs.c.id).limit(limit))]  # IDs are random

    def cases(self, batch_id: str, where: CaseFilter, limit: int, offset: int = 0) -> list[CaseRow]:
        query = sa.select(cases).where(cases.c.batch_id == batch_id)
        if where.bad_rows:
            query = query.where(cases.c.problem.is_not(None))
        elif where != CaseFilter():
            query = query.join(marks).where(*_conditions(where))
            if where.slowest_first:
                query = query.where(marks.c.seconds.is_not(None)).order_by(marks.c.seconds.desc())
        return self._filled(batch_id, query.order_by(cases.c.case_index).limit(limit).offset(offset))

    def cases_after(self, batch_id: str, case: int, limit: int) -> list[CaseRow]:
        later = sa.select(cases).where(cases.c.batch_id == batch_id, cases.c.case_index > case)
        return self._filled(batch_id, later.order_by(cases.c.case_index).limit(limit))

    def _filled(self, batch_id: str, query: sa.Select[Any]) -> list[CaseRow]:
        found = {
            r.case_index: CaseRow(case=r.case_index, label=r.label, problem=r.problem)
            for r in self._all(query)
        }
        theirs = (
            sa.select(marks, runs.c.id, runs.c.question).join_from(marks, runs).order_by(marks.c.position)
        )
        for row in self._all(theirs.where(marks.c.batch_id == batch_id, marks.c.case_index.in_(found))):
            case = found[row.case_index]
            found[row.case_index] = case.replace(
                run_id=row.id,
                question=row.question,
                outcome=row.overall,
                marks=(*case.marks, rows.read_mark(row._mapping)),
            )
        return list(found.values())

    def shifts(self, before: str, after: str) -> list[Shift]:
        pairs = _pairs(before, after)
        by = [pairs.c[name] for name in Shift.model_fields if name != "count"]
        return [Shift(**row._asdict()) for row in self._all(sa.select(*by, _COUNT).group_by(*by))]

    def changes(self, before: str, after: str, limit: int, offset: int = 0) -> list[Change]:
        pairs = _pairs(before, after)
        worsening = sa.case(SEVERITY, value=pairs.c.after) - sa.case(SEVERITY, value=pairs.c.before)
        query = (
            sa.select(*(pairs.c[name] for name in Change.model_fields))
            .where((pairs.c.before != pairs.c.after) | ~pairs.c.same_answer)
            .order_by(worsening <= 0, worsening == 0, pairs.c.case_index, pairs.c.backend)
        )
        return [Change(**row._asdict()) for row in self._all(query.limit(limit).offset(offset))]


def _conditions(where: CaseFilter) -> list[sa.ColumnElement[bool]]:
    conditions = [marks.c.backend == where.backend if where.backend else marks.c.position == 0]
    wanted = {
        "outcome" if where.backend else "overall": where.outcome,
        "match": None if where.match is None else int(where.match),
        "drift_band": where.drift_band,
    }
    conditions += [marks.c[name] == value for name, value in wanted.items() if value is not None]
    if where.kinds is not None:
        conditions.append((marks.c.group + marks.c.kind).in_([group + kind for group, kind in where.kinds]))
    return conditions


def _pairs(before: str, after: str) -> sa.Subquery:
    """A case that a file holds twice is paired first with first and second with second.

    The sides are grouped, not joined: SQLite joins two subqueries in quadratic time.
    """
    turn = sa.func.row_number().over(
        partition_by=(marks.c.batch_id, cases.c.key, marks.c.backend), order_by=cases.c.case_index
    )
    own = marks.c["batch_id", "case_index", "backend", "outcome", "answer", "match"]
    both = (
        sa.select(cases.c.key, cases.c.label, runs.c.id, *own, turn.label("turn"))
        .join_from(cases, marks)
        .join(runs)
        .where(cases.c.batch_id.in_([before, after]))
        .subquery()
    )

    def of(batch_id: str, name: str) -> sa.ColumnElement[Any]:
        return sa.func.max(sa.case((both.c.batch_id == batch_id, both.c[name])))

    columns = {
        "case_index": of(after, "case_index"),
        "label": of(after, "label"),
        "before": of(before, "outcome"),
        "after": of(after, "outcome"),
        "same_answer": of(before, "answer") == of(after, "answer"),
        "match_before": of(before, "match"),
        "match_after": of(after, "match"),
        "run_before": of(before, "id"),
        "run_after": of(after, "id"),
    }
    return (
        sa.select(both.c.backend, *(column.label(name) for name, column in columns.items()))
        .group_by(both.c.key, both.c.backend, both.c.turn)
        .having(sa.func.count() == len({before, after}))
        .subquery()
    )
