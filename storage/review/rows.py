"""Queues and votes as rows, and back. These functions work inside the caller's transaction."""

import json
import secrets
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from storage.runs.rows import without_nul
from storage.schema.review import items, queues, tasks
from vlmdiff.auth.accounts import is_named
from vlmdiff.auth.viewer import Viewer
from vlmdiff.errors import NotFoundError
from vlmdiff.review.decisions import Decision
from vlmdiff.review.queues import Queue, QueueEntry
from vlmdiff.review.votes import Ballot, Shown, Vote
from vlmdiff.sentences import say

DECIDED = tasks.c.state.in_(["voted", "skipped"])


def may_see(viewer: Viewer, queue: Queue) -> bool:
    invited = not queue.reviewers or any(is_named(viewer.name, typed) for typed in queue.reviewers)
    return viewer.may("team") or (viewer.may("review") and invited)


def read_queue(connection: sa.Connection, viewer: Viewer, queue_id: str, lock: bool = False) -> Queue:
    """Whatever changes a queue's items or tasks locks the queue first."""
    query = sa.select(queues.c.document).where(queues.c.id == without_nul(queue_id))
    document = connection.scalar(query.with_for_update() if lock else query)
    if document is None or not may_see(viewer, queue := Queue.model_validate_json(document)):
        raise NotFoundError(say("There is no such queue, or it is not one of yours."))
    return queue


def queue_row(queue: Queue) -> dict[str, object]:
    when = queue.created_at.timestamp()
    return {"id": queue.id, "created_at": when, "document": queue.model_dump_json(), "last_position": 0}


def task_row(queue_id: str, item_id: int, reviewer: str, shown: Shown) -> dict[str, object]:
    row = {"token": secrets.token_hex(12), "queue_id": queue_id, "item_id": item_id, "reviewer": reviewer}
    return row | {"shown": shown, "ballot": "{}", "revealed": False}


def ballot_columns(ballot: Ballot, at: float) -> dict[str, object]:
    document = ballot.model_dump_json(include=set(Ballot.model_fields), exclude_defaults=True)
    if ballot.choice is None:
        return {"ballot": document}
    return {"ballot": document, "state": "skipped" if ballot.choice == "skip" else "voted", "at": at}


def vote_of(task: Any) -> Vote:
    cast = {"reviewer": task.reviewer, "at": datetime.fromtimestamp(task.at, UTC), "revealed": task.revealed}
    return Vote.model_validate(json.loads(task.ballot) | cast | {"shown": task.shown})


def decision_of(document: str | None) -> Decision | None:
    return Decision.model_validate_json(document) if document else None


def next_position(connection: sa.Connection, queue_id: str) -> int:
    moved = queues.update().where(queues.c.id == queue_id).values(last_position=queues.c.last_position + 1)
    return int(connection.execute(moved.returning(queues.c.last_position)).scalar_one())


def update_item(connection: sa.Connection, queue: Queue, item_id: int) -> None:
    """Open or close an item after one of its tasks has changed. A reopened item moves to the queue's end."""
    states = connection.scalars(sa.select(tasks.c.state).where(tasks.c.item_id == item_id))
    wanted = sum(state in ("held", "voted") for state in states) < queue.reviews
    wanted = wanted and not connection.scalar(sa.select(items.c.settled).where(items.c.id == item_id))
    this = items.update().where(items.c.id == item_id)
    if connection.execute(this.where(items.c.open != wanted).values(open=wanted)).rowcount and wanted:
        connection.execute(this.values(position=next_position(connection, queue.id)))


def reviews_of(connection: sa.Connection, seq: int) -> tuple[QueueEntry, ...]:
    places = (
        sa.select(items.c.id, items.c.decision, queues.c.document).join(queues).where(items.c.run_seq == seq)
    )
    decided = sa.select(tasks).where(DECIDED).order_by(tasks.c.at, tasks.c.id)
    return tuple(
        QueueEntry(
            queue=Queue.model_validate_json(document),
            votes=tuple(map(vote_of, connection.execute(decided.where(tasks.c.item_id == item_id)))),
            decision=decision_of(decision),
        )
        for item_id, decision, document in connection.execute(places.order_by(queues.c.created_at)).all()
    )
