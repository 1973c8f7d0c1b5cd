"""Assigning a queue's runs to reviewers, who may work at the same time, and storing their votes."""

import time
from collections.abc import Callable, Collection
from typing import Any

import sqlalchemy as sa

from storage.db.database import Database
from storage.review.rows import DECIDED, ballot_columns, read_queue, task_row, update_item
from storage.runs.rows import read_run, without_nul
from storage.schema.review import bookmarks, items, tasks
from vlmdiff.auth.viewer import Viewer
from vlmdiff.errors import ForbiddenError, InputError, NotFoundError
from vlmdiff.review.blinding import shuffled
from vlmdiff.review.queues import AssignedTasks, Queue, Task
from vlmdiff.review.votes import Ballot, Edit
from vlmdiff.sentences import say

ABANDONED_SECONDS = 300
"""A run returns to the queue when its reviewer's page has been silent for this long."""
ASSIGNED_AT_ONCE = 2
"""The run on the screen, and the next."""

_TASKS = sa.select(tasks, items.c.run_seq).join(items)


class SqlDesk:
    def __init__(self, database: Database, clock: Callable[[], float] = time.time) -> None:
        self.database, self._clock = database, clock

    def _now(self) -> float:
        return round(self._clock(), 6)  # as an export writes it

    def hand(self, reviewer: Viewer, queue_id: str, known: Collection[str] = ()) -> AssignedTasks:
        with self.database.write() as connection:
            queue, now = read_queue(connection, reviewer, queue_id, lock=True), self._now()
            mine = _in_state(queue, reviewer.name, "held")
            held = connection.execute(tasks.update().where(mine).values(at=now)).rowcount
            _release(connection, queue, tasks.c.at < now - ABANDONED_SECONDS)
            assigned: dict[str, Task] = {}
            for _ in range(ASSIGNED_AT_ONCE - held):
                if _resume(connection, queue, reviewer.name, now):
                    continue
                if not (task := self._assign(connection, queue, reviewer.name, now)):
                    break
                assigned[task.token] = task
            rows = connection.execute(_TASKS.where(mine).order_by(tasks.c.id)).all()
            voted = sa.select(sa.func.count()).where(_in_state(queue, reviewer.name, "voted"))
            wanted = sa.select(sa.func.count()).where(items.c.queue_id == queue.id, items.c.open)
            own = sa.select(tasks.c.state, sa.func.count()).join(items).where(items.c.open)
            own = own.where(tasks.c.queue_id == queue.id, tasks.c.reviewer == reviewer.name)
            had = dict(connection.execute(own.where(tasks.c.state != "lapsed").group_by(tasks.c.state)).all())
            return AssignedTasks(
                tokens=tuple(row.token for row in rows),
                new=tuple(
                    assigned.get(r.token) or _task(connection, r) for r in rows if r.token not in known
                ),
                voted=connection.execute(voted).scalar_one(),
                held_by_others=0 if rows else _held_by_others(connection, queue, reviewer.name),
                left=connection.execute(wanted).scalar_one() - sum(had.values()) + len(rows),
                skipped=had.get("skipped", 0),
            )

    def _assign(self, connection: sa.Connection, queue: Queue, name: str, now: float) -> Task | None:
        own = (bookmarks.c.queue_id == queue.id) & (bookmarks.c.reviewer == name)
        bookmark = connection.scalar(sa.select(bookmarks.c.position).where(own)) or 0
        had = sa.exists().where(tasks.c.item_id == items.c.id, tasks.c.reviewer == name)
        ahead = sa.select(items).where(
            items.c.queue_id == queue.id, items.c.open, items.c.position > bookmark
        )
        item = connection.execute(
            ahead.where(~had).order_by(items.c.position).limit(1).with_for_update()
        ).first()
        if item is None:
            return None
        run = read_run(connection, item.run_seq)
        shown = shuffled(run)
        row = task_row(queue.id, item.id, name, shown)
        connection.execute(tasks.insert(), row | {"state": "held", "at": now})
        place = {"position": item.position}
        moved = self.database.insert(bookmarks).values(queue_id=queue.id, reviewer=name, **place)
        connection.execute(moved.on_conflict_do_update(index_elements=["queue_id", "reviewer"], set_=place))
        update_item(connection, queue, item.id)
        return Task(str(row["token"]), run, shown, Ballot())

    def leave(self, reviewer: Viewer, queue_id: str, after_seconds: float = 0) -> None:
        with self.database.write() as connection:
            queue = read_queue(connection, reviewer, queue_id, lock=True)
            if after_seconds:
                held = tasks.update().where(_in_state(queue, reviewer.name, "held"))
                connection.execute(held.values(at=self._now() - ABANDONED_SECONDS + after_seconds))
            else:
                _release(connection, queue, tasks.c.reviewer == reviewer.name)

    def unskip(self, reviewer: Viewer, queue_id: str) -> None:
        with self.database.write() as connection:
            queue = read_queue(connection, reviewer, queue_id, lock=True)
            skipped = _TASKS.where(_in_state(queue, reviewer.name, "skipped"), items.c.open)
            for row in connection.execute(skipped).all():
                draft = Ballot.model_validate_json(row.ballot).replace(choice=None)
                _change(connection, queue, row, state="lapsed", **ballot_columns(draft, 0))

    def task(self, reviewer: Viewer, token: str) -> Task:
        with self.database.read() as connection:
            row = _row(connection, reviewer, token)
            read_queue(connection, reviewer, row.queue_id)
            return _task(connection, row)

    def save(self, reviewer: Viewer, token: str, ballot: Ballot) -> None:
        """A vote on a run that has meanwhile gone to someone else still counts: the work was done."""
        with self.database.write() as connection:
            queue = read_queue(connection, reviewer, _row(connection, reviewer, token).queue_id, lock=True)
            row = _row(connection, reviewer, token)  # again, now that nobody can change it
            if problem := ballot.problem(len(row.shown)):
                raise InputError(problem)
            stored = Ballot.model_validate_json(row.ballot)
            from_a_tab = isinstance(ballot, Edit) and ballot.was is not None
            ballot = ballot.onto(stored) if isinstance(ballot, Edit) else ballot
            if row.state in ("held", "lapsed"):
                _change(connection, queue, row, **ballot_columns(ballot, self._now()))
                return
            # A draft that arrives after the vote was written in another tab, and joins that vote.
            voted = ballot if ballot.choice else ballot.replace(choice=stored.choice, best=stored.best)
            if voted == stored or not (ballot.choice or from_a_tab):  # a retry is harmless
                return
            if ballot.choice or row.revealed:
                raise InputError(
                    say("You have already voted on this run, perhaps in another tab. Reload to go on.")
                )
            _change(connection, queue, row, **ballot_columns(voted, self._now()))

    def undo(self, reviewer: Viewer, queue_id: str) -> Task:
        with self.database.write() as connection:
            queue = read_queue(connection, reviewer, queue_id, lock=True)
            row = _latest(connection, queue, reviewer.name)
            if row is None:
                raise InputError(say("There is nothing to undo."))
            if row.revealed:
                raise InputError(say("You have seen who wrote those answers, so that vote is final."))
            draft = Ballot.model_validate_json(row.ballot).replace(choice=None, best=None)
            _change(connection, queue, row, state="held", at=self._now(), **ballot_columns(draft, 0))
            return _task(connection, _row(connection, reviewer, row.token))

    def reveal(self, reviewer: Viewer, queue_id: str) -> Task:
        with self.database.write() as connection:
            queue = read_queue(connection, reviewer, queue_id, lock=True)
            row = _latest(connection, queue, reviewer.name)
            if not queue.reveal:
                raise ForbiddenError(say("This queue does not reveal who wrote its answers."))
            if row is None or row.state != "voted":
                raise InputError(say("Names are shown only for a run that you have just voted on."))
            _change(connection, queue, row, revealed=True)
            return _task(connection, row)


def _in_state(queue: Queue, name: str, state: str) -> sa.ColumnElement[bool]:
    return (tasks.c.queue_id == queue.id) & (tasks.c.state == state) & (tasks.c.reviewer == name)


def _row(connection: sa.Connection, reviewer: Viewer, token: str) -> Any:
    query = _TASKS.where(tasks.c.token == without_nul(token), tasks.c.reviewer == reviewer.name)
    if row := connection.execute(query).first():
        return row
    raise NotFoundError(
        say("That run is no longer in the queue, or was not assigned to you. Reload to go on.")
    )


def _task(connection: sa.Connection, row: Any) -> Task:
    shown = tuple(map(tuple, row.shown))
    return Task(row.token, read_run(connection, row.run_seq), shown, Ballot.model_validate_json(row.ballot))


def _change(connection: sa.Connection, queue: Queue, row: Any, **columns: object) -> None:
    connection.execute(tasks.update().where(tasks.c.id == row.id).values(**columns))
    update_item(connection, queue, row.item_id)


def _release(connection: sa.Connection, queue: Queue, which: sa.ColumnElement[bool]) -> None:
    held = sa.select(tasks.c.id, tasks.c.item_id).where(tasks.c.queue_id == queue.id, tasks.c.state == "held")
    for row in connection.execute(held.where(which)).all():
        _change(connection, queue, row, state="lapsed")


def _resume(connection: sa.Connection, queue: Queue, name: str, now: float) -> bool:
    """Give a returning reviewer an unfinished task, if its run needs a vote or they wrote on it."""
    needed = sa.exists().where(items.c.id == tasks.c.item_id, items.c.open) | (tasks.c.ballot != "{}")
    left = sa.select(tasks.c.id, tasks.c.item_id).where(_in_state(queue, name, "lapsed"), needed)
    if row := connection.execute(left.order_by(tasks.c.id).limit(1)).first():
        _change(connection, queue, row, state="held", at=now)
    return row is not None


def _latest(connection: sa.Connection, queue: Queue, name: str) -> Any:
    query = _TASKS.where(tasks.c.queue_id == queue.id, DECIDED, tasks.c.reviewer == name)
    return connection.execute(query.order_by(tasks.c.at.desc(), tasks.c.id.desc()).limit(1)).first()


def _held_by_others(connection: sa.Connection, queue: Queue, name: str) -> int:
    mine = tasks.alias()
    done = sa.exists().where(
        mine.c.item_id == tasks.c.item_id, mine.c.reviewer == name, mine.c.state != "lapsed"
    )
    held = sa.select(sa.func.count(tasks.c.item_id.distinct())).where(tasks.c.queue_id == queue.id)
    return connection.execute(held.where(tasks.c.state == "held", ~done)).scalar_one()
