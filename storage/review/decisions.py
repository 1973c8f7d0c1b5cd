"""Storing a lead's decisions."""

import json
from datetime import UTC, datetime

import sqlalchemy as sa

from storage.review.rows import read_queue, update_item
from storage.runs.rows import read_run, without_nul
from storage.schema.review import items
from storage.schema.runs import runs
from vlmdiff.auth.viewer import Viewer
from vlmdiff.errors import InputError, NotFoundError
from vlmdiff.review.blinding import by_answer
from vlmdiff.review.decisions import Decision, OvertakenError, Ruling, changed_since
from vlmdiff.review.queues import Queue
from vlmdiff.sentences import say


def decide(
    connection: sa.Connection, lead: Viewer, queue_id: str, run_id: str, ruling: Ruling, seen: Ruling | None
) -> None:
    """Only the fields that `ruling` was given change, so two leads do not undo each other's other work."""
    queue = read_queue(connection, lead, queue_id, lock=True)
    place = sa.select(items).join(runs).where(items.c.queue_id == queue.id, runs.c.id == without_nul(run_id))
    if (item := connection.execute(place).first()) is None:
        raise NotFoundError(say("That run is no longer in the queue. Reload to go on."))
    answers = by_answer(read_run(connection, item.run_seq))
    if ruling.best and set(ruling.best) not in map(set, answers):
        raise InputError(say("Those columns did not give one of this run's answers."))
    earlier = json.loads(item.decision or "{}")
    if seen and item.decision and changed_since(seen, Decision.model_validate(earlier), ruling):
        raise OvertakenError(say("Another lead has just decided this."))
    given = ruling.model_fields_set | ({"best"} if "choice" in ruling.model_fields_set else set())
    made = {"by": lead.name, "at": datetime.now(UTC)}
    fields = made | earlier | ruling.model_dump(include=given) | {"answers": answers}
    if "choice" in given:
        fields |= made
    if "correction" in given:
        fields |= {f"correction_{name}": value for name, value in made.items()}
    write_decision(connection, queue, item.id, Decision.parse(fields, say("The decision")))


def write_decision(connection: sa.Connection, queue: Queue, item_id: int, decision: Decision) -> None:
    document = decision.model_dump_json() if decision.choice or decision.correction is not None else None
    this = items.update().where(items.c.id == item_id)
    connection.execute(this.values(decision=document, settled=decision.choice is not None))
    update_item(connection, queue, item_id)
