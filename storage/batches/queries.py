"""BatchQueries in SQL. The database does the counting, so a summary holds at most a few numbers a case."""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from storage.batches import rows
from storage.db.database import Database
from storage.schema.batches import cases, results
from storage.schema.runs import runs
from vlmdiff.batches.reports.comparison import SEVERITY
from vlmdiff.batches.results import Outcome
from vlmdiff.batches.store import (
    BackendStatistics,
    CaseCost,
    CaseFilter,
    CaseRow,
    Change,
    Latency,
    OutcomeTransition,
    ResultCount,
)

_COUNT = sa.func.count().label("count")
_LOST = results.c["match"] < results.c.reference_match


class SqlBatchQueries:
    def __init__(self, database: Database) -> None:
        self.database = database

    def _counts(self, where: Any, *by: sa.ColumnElement[Any], limit: int | None = None) -> list[Any]:
        present = (column.is_not(None) for column in by)
        query = sa.select(*by, _COUNT).where(where, *present).group_by(*by).order_by(_COUNT.desc(), *by)
        return self.database.rows(query.limit(limit))

    def overall(self, batch_id: str) -> dict[Outcome, int]:
        one_per_run = (results.c.batch_id == batch_id) & (results.c.position == 0)
        return dict(self._counts(one_per_run, results.c.overall))

    def tallies(self, batch_id: str) -> list[ResultCount]:
        by = (results.c.backend, results.c.group, results.c.kind)
        first = sa.func.min(results.c.case_index).label("first")
        counted = sa.select(*by, _COUNT, first).where(results.c.batch_id == batch_id).group_by(*by).subquery()
        example = (results.c.case_index == counted.c.first) & (results.c.backend == counted.c.backend)
        query = (
            sa.select(*by, results.c.outcome, results.c.diagnosed, results.c.blames, counted.c["count"])
            .add_columns(runs.c.id.label("run_id"))
            .join_from(counted, results, example & (results.c.batch_id == batch_id))
            .join(runs, runs.c.seq == results.c.run_seq)
            .order_by(counted.c.first)
        )
        found = [row._asdict() for row in self.database.rows(query)]
        return [ResultCount(findings=rows.FINDINGS.validate_json(row.pop("blames")), **row) for row in found]

    def figures(self, batch_id: str, backend: str) -> BackendStatistics:
        where = (results.c.batch_id == batch_id) & (results.c.backend == backend)
        drift: dict[int, dict[Outcome, int]] = defaultdict(dict)
        for band, outcome, count in sorted(self._counts(where, results.c.drift_band, results.c.outcome)):
            drift[band][outcome] = count
        seconds = self._percentiles(where, results.c.seconds, 50, 95)
        first_token = next(iter(self._percentiles(where, results.c.first_token, 50)), None)
        engines = self._counts(where & (results.c.engine != ""), results.c.engine)
        return BackendStatistics(
            engines=tuple(name for name, _ in engines),
            matches=dict(self._counts(where, results.c["match"])),
            drift=drift,
            errors=dict(self._counts(where & (results.c.error != ""), results.c.error, limit=3)),
            latency=Latency(median=seconds[0], p95=seconds[-1], first_token=first_token) if seconds else None,
            bits=min(dict(self._counts(where, results.c.bits)), default=None),
            only_quantised=dict(self._counts(where, results.c.only_quantised)).get(True, 0),
        )

    def costs(self, batch_id: str, backend: str) -> list[CaseCost]:
        where = (results.c.batch_id == batch_id, results.c.backend == backend)
        query = sa.select(*(results.c[name] for name in CaseCost._fields)).where(*where)
        return [CaseCost(*row) for row in self.database.rows(query.order_by(results.c.case_index))]

    def _percentiles(self, where: Any, column: sa.Column[float], *wanted: int) -> list[float]:
        """By nearest rank."""
        with self.database.read() as connection:
            count = connection.scalar(sa.select(sa.func.count(column)).where(where)) or 0
            ordered = sa.select(column).where(where, column.is_not(None)).order_by(column).limit(1)
            ranks = (-(-count * share // 100) for share in wanted if count)
            return [value for rank in ranks for value in connection.scalars(ordered.offset(rank - 1))]

    def undiagnosed(self, batch_id: str, backend: str, group: str, limit: int) -> list[str]:
        where = (results.c.batch_id == batch_id, results.c.backend == backend, results.c.group == group)
        query = sa.select(runs.c.id).join_from(results, runs).where(*where, ~results.c.diagnosed)
        return self.database.scalars(query.order_by(runs.c.id).limit(limit))  # IDs are random

    def cases(self, batch_id: str, where: CaseFilter, limit: int, offset: int = 0) -> list[CaseRow]:
        query = sa.select(cases).where(cases.c.batch_id == batch_id)
        if where.bad_rows:
            query = query.where(cases.c.problem.is_not(None))
        elif where != CaseFilter():
            query = query.join(results).where(*_conditions(where))
            if where.slowest_first:
                query = query.where(results.c.seconds.is_not(None)).order_by(results.c.seconds.desc())
            if where.worst_first:
                harm = sa.case((_LOST, 2), (results.c.changed, 1), else_=0)
                kl = sa.func.coalesce(results.c.kl, 0)
                query = query.where((harm > 0) | (kl > 0)).order_by(harm.desc(), kl.desc())
        return self._filled(batch_id, query.order_by(cases.c.case_index).limit(limit).offset(offset))

    def cases_after(self, batch_id: str, case: int, limit: int) -> list[CaseRow]:
        later = sa.select(cases).where(cases.c.batch_id == batch_id, cases.c.case_index > case)
        return self._filled(batch_id, later.order_by(cases.c.case_index).limit(limit))

    def _filled(self, batch_id: str, query: sa.Select[Any]) -> list[CaseRow]:
        found = {
            r.case_index: CaseRow(case=r.case_index, label=r.label, problem=r.problem)
            for r in self.database.rows(query)
        }
        of_cases = (results.c.batch_id == batch_id) & results.c.case_index.in_(found)
        answers = sa.select(results, runs.c.id, runs.c.question).join_from(results, runs).where(of_cases)
        for row in self.database.rows(answers.order_by(results.c.position)):
            case = found[row.case_index]
            found[row.case_index] = case.replace(
                run_id=row.id,
                question=row.question,
                outcome=row.overall,
                results=(*case.results, rows.read_result(row._mapping)),
            )
        return list(found.values())

    def shifts(self, before: str, after: str) -> list[OutcomeTransition]:
        pairs = _pairs(before, after)
        by = [pairs.c[name] for name in OutcomeTransition.model_fields if name != "count"]
        query = sa.select(*by, _COUNT).group_by(*by)
        return [OutcomeTransition(**row._asdict()) for row in self.database.rows(query)]

    def changes(self, before: str, after: str, limit: int, offset: int = 0) -> list[Change]:
        pairs = _pairs(before, after)
        worsening = sa.case(SEVERITY, value=pairs.c.after) - sa.case(SEVERITY, value=pairs.c.before)
        lost = ~pairs.c.same_answer & (pairs.c.match_before > 0) & (pairs.c.match_after == 0)
        worsening = sa.case((lost, 1), else_=worsening)
        query = (
            sa.select(*(pairs.c[name] for name in Change.model_fields))
            .where((pairs.c.before != pairs.c.after) | ~pairs.c.same_answer)
            .order_by(worsening <= 0, worsening == 0, pairs.c.case_index, pairs.c.backend)
        )
        return [Change(**row._asdict()) for row in self.database.rows(query.limit(limit).offset(offset))]


def _conditions(where: CaseFilter) -> list[sa.ColumnElement[bool]]:
    conditions = [results.c.backend == where.backend if where.backend else results.c.position == 0]
    wanted = {
        "outcome" if where.backend else "overall": where.outcome,
        "match": None if where.match is None else int(where.match),
        "drift_band": where.drift_band,
    }
    conditions += [results.c[name] == value for name, value in wanted.items() if value is not None]
    conditions += [results.c.changed.is_(True)] * where.changed + [_LOST] * where.lost
    if where.kinds is not None:
        keys = [group + kind for group, kind in where.kinds]
        conditions.append((results.c.group + results.c.kind).in_(keys))
    return conditions


def _pairs(before: str, after: str) -> sa.Subquery:
    """A case that a file holds twice is paired first with first and second with second.

    The two batches are grouped, not joined: SQLite joins two subqueries in quadratic time.
    """
    occurrence = sa.func.row_number().over(
        partition_by=(results.c.batch_id, cases.c.key, results.c.backend), order_by=cases.c.case_index
    )
    own = results.c["batch_id", "case_index", "backend", "outcome", "answer", "match"]
    both = (
        sa.select(cases.c.key, cases.c.label, runs.c.id, *own, occurrence.label("occurrence"))
        .join_from(cases, results)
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
        .group_by(both.c.key, both.c.backend, both.c.occurrence)
        .having(sa.func.count() == len({before, after}))
        .subquery()
    )
