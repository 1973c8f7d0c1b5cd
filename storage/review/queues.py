"""Making, listing and deleting review queues."""

import secrets
from datetime import UTC, datetime
from itertools import groupby

import sqlalchemy as sa

from storage.db.database import Database
from storage.review import rows as review_rows
from storage.review.decisions import decide
from storage.schema.review import items, queues, tasks
from storage.schema.runs import results, runs
from storage.search.matching import matching
from vlmdiff.auth.viewer import Viewer
from vlmdiff.errors import ForbiddenError, InputError
from vlmdiff.review.decisions import Ruling
from vlmdiff.review.queues import NewQueue, Queue, QueueProgress, RunVotes, SettingsEdit
from vlmdiff.runs.history import RunFilter
from vlmdiff.sentences import say


class SqlQueues:
    def __init__(self, database: Database) -> None:
        self.database = database

    def create(self, viewer: Viewer, new: NewQueue) -> Queue:
        viewer.require("team")
        made = {"id": secrets.token_hex(8), "created_by": viewer.name, "created_at": datetime.now(UTC)}
        queue = Queue.parse(new.model_dump(exclude={"only_differing", "source"}) | made, say("The queue"))
        with self.database.write() as connection:
            connection.execute(queues.insert(), review_rows.queue_row(queue))
            # Shuffled, because neighbouring cases often share a fault that a reviewer would learn to spot.
            position = sa.func.row_number().over(order_by=sa.func.random())
            chosen = _reviewable(connection, new.source, new.only_differing)
            rows = chosen.add_columns(sa.literal(queue.id), position, sa.true())
            connection.execute(items.insert().from_select(["run_seq", "queue_id", "position", "open"], rows))
            if not (size := _count(connection, sa.select(items.c.id).where(items.c.queue_id == queue.id))):
                raise InputError(
                    say(
                        "No run that matches has answers that differ, so there is nothing to review."
                        if new.only_differing
                        else "No run that matches has a finished answer, so there is nothing to review."
                    )
                )
            connection.execute(queues.update().where(queues.c.id == queue.id).values(last_position=size))
        return queue

    def count(self, source: RunFilter) -> tuple[int, int]:
        with self.database.read() as connection:
            differing, every = (_count(connection, _reviewable(connection, source, d)) for d in (True, False))
        return differing, every

    def listed(self, viewer: Viewer) -> list[QueueProgress]:
        with self.database.read() as connection:
            documents = connection.scalars(sa.select(queues.c.document).order_by(queues.c.created_at.desc()))
            every = [Queue.model_validate_json(document) for document in documents]
            return [_progress(connection, viewer, q) for q in every if review_rows.may_see(viewer, q)]

    def progress(self, viewer: Viewer, queue_id: str) -> QueueProgress:
        with self.database.read() as connection:
            return _progress(connection, viewer, review_rows.read_queue(connection, viewer, queue_id))

    def change(self, viewer: Viewer, queue_id: str, edit: SettingsEdit) -> dict[str, object]:
        viewer.require("team")
        with self.database.write() as connection:
            queue = review_rows.read_queue(connection, viewer, queue_id, lock=True)
            if not (overtaken := edit.overtaken_in(queue)):
                this = queues.update().where(queues.c.id == queue.id)
                connection.execute(this.values(document=queue.replace(**edit.changes()).model_dump_json()))
        return overtaken

    def delete(self, viewer: Viewer, queue_id: str) -> None:
        viewer.require("team")
        with self.database.write() as connection:
            queue = review_rows.read_queue(connection, viewer, queue_id, lock=True)
            voted = sa.exists().where(tasks.c.queue_id == queue.id, tasks.c.state == "voted")
            if not viewer.may("manage") and (
                queue.created_by != viewer.name or connection.scalar(voted.select())
            ):
                raise ForbiddenError(
                    say("Only an admin can delete a queue that has votes, or is someone else's.")
                )
            connection.execute(queues.delete().where(queues.c.id == queue.id))

    def votes(self, queue_id: str, run_id: str | None = None) -> list[RunVotes]:
        query = (
            sa.select(tasks, runs.c.id.label("run_id"), runs.c.question, items.c.decision)
            .select_from(
                items.join(runs).outerjoin(tasks, (tasks.c.item_id == items.c.id) & review_rows.DECIDED)
            )
            .where(items.c.queue_id == queue_id, tasks.c.id.is_not(None) | items.c.decision.is_not(None))
            .where(sa.true() if run_id is None else runs.c.id == run_id)
            .order_by(runs.c.seq, tasks.c.reviewer)
        )
        with self.database.read() as connection:
            by_run = groupby(connection.execute(query), lambda row: (row.run_id, row.question, row.decision))
            return [
                RunVotes(
                    run,
                    question,
                    tuple(review_rows.vote_of(row) for row in rows if row.id),
                    review_rows.decision_of(decision),
                )
                for (run, question, decision), rows in by_run
            ]

    def decide(
        self, lead: Viewer, queue_id: str, run_id: str, ruling: Ruling, seen: Ruling | None = None
    ) -> None:
        lead.require("team")
        with self.database.write() as connection:
            decide(connection, lead, queue_id, run_id, ruling, seen)


def _reviewable(connection: sa.Connection, source: RunFilter, only_differing: bool) -> sa.Select[int]:
    answered = sa.exists().where(results.c.run_seq == runs.c.seq, results.c.status == "ok")
    ended = matching(connection, source).query.where(runs.c.state != "running")
    return ended.where(runs.c.answers_differ if only_differing else answered)


def _count(connection: sa.Connection, query: sa.Select[int] | sa.CompoundSelect[int]) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(query.subquery())).scalar_one()


def _progress(connection: sa.Connection, viewer: Viewer, queue: Queue) -> QueueProgress:
    voted = sa.select(tasks.c.item_id).where(tasks.c.queue_id == queue.id, tasks.c.state == "voted")
    reviewed = voted.group_by(tasks.c.item_id).having(sa.func.count() >= queue.reviews)
    settled = sa.select(items.c.id).where(items.c.queue_id == queue.id, items.c.settled)
    return QueueProgress(
        queue,
        runs=_count(connection, sa.select(items.c.id).where(items.c.queue_id == queue.id)),
        complete=_count(connection, reviewed.union(settled)),
        mine=_count(connection, voted.where(tasks.c.reviewer == viewer.name)),
    )
