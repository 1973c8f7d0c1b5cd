"""Finding the runs that a filter matches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from storage.db.database import Database
from storage.runs.rows import day_of, without_nul
from storage.schema import review
from storage.schema.history import INDEX_NAME, run_search
from storage.schema.runs import runs
from storage.search.index import wanted_facets
from storage.search.inferred import having_cause
from storage.search.terms import Search, parse_search
from vlmdiff.runs.history import RunFilter

_NEARBY = 1000
_FOREVER = 1e12
_fts = sa.table(INDEX_NAME, sa.column("rowid", sa.Integer), sa.column(INDEX_NAME, sa.Text))


@dataclass(frozen=True)
class _Plan:
    query: sa.Select[int]
    """Of `runs.seq`, so conditions on `runs` can be added."""
    key: sa.ColumnElement[int]
    """Equal to `runs.seq`, spelled so that ordering by it reads the right index."""

    def where(self, *conditions: sa.ColumnElement[bool]) -> "_Plan":
        return _Plan(self.query.where(*conditions), self.key)

    def take(self, connection: sa.Connection, span: range, limit: int, upwards: bool) -> list[int]:
        query = self.query.where(self.key >= span.start, self.key < span.stop).limit(limit)
        return list(connection.scalars(query.order_by(self.key if upwards else self.key.desc())))


@dataclass(frozen=True)
class Matching:
    plan: _Plan
    walk: _Plan | None
    """A row-by-row scan for the same runs, for when `plan` must collect every match before it returns one.
    The scan of nearby rows fills a page for a common word, and `plan` is quick for a rare one."""
    span: range
    """The range of `runs.seq` that holds every match."""

    @property
    def query(self) -> sa.Select[int]:
        return self.plan.query

    def take(
        self, connection: sa.Connection, limit: int, before: int | None = None, after: int | None = None
    ) -> list[int]:
        """The matches nearest to `after` going up, or else to `before` going down."""
        upwards = after is not None
        span = range(max(self.span.start, (after or 0) + 1), min(self.span.stop, before or self.span.stop))
        if not span:
            return []
        if self.walk:
            nearby = span[:_NEARBY] if upwards else span[-_NEARBY:]
            if len(found := self.walk.take(connection, nearby, limit, upwards)) == limit:
                return found
        return self.plan.take(connection, span, limit, upwards)


def matching(connection: sa.Connection, wanted: RunFilter, *conditions: sa.ColumnElement[bool]) -> Matching:
    search = parse_search(wanted.q or "")
    if wanted.cause and (caused := having_cause(connection, wanted.cause, wanted.backend)) is not None:
        wanted, conditions = wanted.replace(cause=None), (*conditions, caused)
    search = replace(search, terms=search.terms | wanted_facets(wanted))
    plan, walk = (_sqlite if connection.dialect.name == "sqlite" else _postgres)(search)
    if wanted.queue:
        queued = review.items.c.queue_id == without_nul(wanted.queue)
        conditions += (runs.c.seq.in_(sa.select(review.items.c.run_seq).where(queued)),)
    if wanted.since or wanted.until:
        # Runs are ordered by seq, which for an imported run does not follow its date.
        since = wanted.since.timestamp() if wanted.since else -_FOREVER
        until = wanted.until.timestamp() if wanted.until else _FOREVER
        first, last = connection.execute(_ENDS, {"first": day_of(since), "last": day_of(until)}).one()
        conditions += ((runs.c.created_at + 0).between(since, until),)  # `+ 0` avoids a slow index
    else:
        first, last = 1, connection.scalar(sa.select(sa.func.max(runs.c.seq)))
    span = range(first or 1, (last or 0) + 1)
    return Matching(plan.where(*conditions), walk and walk.where(*conditions), span)


def _sqlite(search: Search) -> tuple[_Plan, _Plan | None]:
    def plan(phrases: list[str], checks: list[sa.ColumnElement[bool]]) -> _Plan:
        found = _Plan(sa.select(runs.c.seq), runs.c.seq)
        if phrases:  # `+ 0` leaves one order of work: the index, read lazily, then the runs that it names
            joined = found.query.join_from(_fts, runs, runs.c.seq == _fts.c.rowid + 0)
            found = _Plan(joined.where(_fts.c[INDEX_NAME].match(" ".join(phrases))), _fts.c.rowid)
        return (
            found.where(sa.exists().where(run_search.c.run_seq == runs.c.seq, *checks)) if checks else found
        )

    whole, begun = [f'"{term}"' for term in search.terms], [f'"{start}"*' for start in search.prefixes]
    literals, prefixes = _checks(search, sa.func.instr)
    return plan(whole + begun, literals), plan(whole, literals + prefixes) if begun else None


def _postgres(search: Search) -> tuple[_Plan, _Plan | None]:
    literals, prefixes = _checks(search, sa.func.strpos)
    plan = _Plan(sa.select(runs.c.seq), runs.c.seq)
    if search.terms or literals or prefixes:
        plan = _Plan(plan.query.join(run_search), run_search.c.run_seq).where(*literals, *prefixes)
    if not search.terms:
        return plan, None
    array = postgresql.ARRAY(sa.Text)
    indexed = sa.func.string_to_array(run_search.c.terms, sa.literal_column("' '"), type_=array)
    walk = plan.where(indexed.contains(sorted(search.terms)))
    # The planner cannot tell how rare a rare word is. `+ 0` rules out walking the whole table for it.
    return _Plan(walk.query, walk.key + 0), walk


def _checks(search: Search, find: Any) -> tuple[list[sa.ColumnElement[bool]], list[sa.ColumnElement[bool]]]:
    return (
        [find(run_search.c.text, literal) > 0 for literal in search.literals],
        [find(" " + run_search.c.terms, f" {start}") > 0 for start in search.prefixes],
    )


def _ends_of_days() -> sa.Select[int, int]:
    """The lowest and highest seq in a span of days, by a few index lookups for each day that has runs."""
    day, seq = runs.c.day, runs.c.seq
    days = sa.select(sa.func.min(day).label("day")).where(day >= sa.bindparam("first")).cte(recursive=True)
    following = sa.select(sa.func.min(day)).where(day > days.c.day).correlate(days).scalar_subquery()
    days = days.union_all(sa.select(following).where(days.c.day < sa.bindparam("last")))
    ends = (
        end(sa.select(end(seq)).where(day == days.c.day).correlate(days).scalar_subquery())
        for end in (sa.func.min, sa.func.max)
    )
    return sa.select(*ends).where(days.c.day <= sa.bindparam("last"))


_ENDS = _ends_of_days()


def every_match(database: Database, wanted: RunFilter, *conditions: sa.ColumnElement[bool]) -> Iterator[int]:
    """Oldest first, as of the first call, with no transaction left open between pages."""
    with database.read() as connection:
        found = matching(connection, wanted, *conditions)
    page = [0]
    while page:
        with database.read() as connection:
            page = found.take(connection, 500, after=page[-1])
        yield from page
