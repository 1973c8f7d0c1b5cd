"""The tables behind Review. A change here needs a migration in migrations/versions."""

import sqlalchemy as sa

from storage.schema.runs import metadata


def _queue() -> sa.ForeignKey:
    return sa.ForeignKey("review_queues.id", ondelete="CASCADE")


queues = sa.Table(
    "review_queues",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("document", sa.Text, nullable=False),  # the Queue's JSON
    sa.Column("last_position", sa.Integer, nullable=False),
)

# An item is open while it is not settled, and has fewer assignments and votes than the queue wants. One that
# opens again moves to the end, so that a reviewer only looks past their bookmark, however long the queue is.
items = sa.Table(
    "review_items",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("queue_id", _queue(), nullable=False),
    sa.Column("run_seq", sa.ForeignKey("runs.seq", ondelete="CASCADE"), nullable=False, index=True),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("open", sa.Boolean, nullable=False),
    sa.Column("decision", sa.Text),  # the Decision's JSON
    sa.Column("settled", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Index("ix_review_items_run", "queue_id", "run_seq", unique=True),
    sa.Index("ix_review_items_next", "queue_id", "open", "position"),
)

bookmarks = sa.Table(
    "review_bookmarks",
    metadata,
    sa.Column("queue_id", _queue(), primary_key=True),
    sa.Column("reviewer", sa.Text, primary_key=True),
    sa.Column("position", sa.Integer, nullable=False),
)

tasks = sa.Table(
    "review_tasks",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("token", sa.String(32), nullable=False, unique=True),
    sa.Column("item_id", sa.ForeignKey("review_items.id", ondelete="CASCADE"), nullable=False),
    sa.Column("queue_id", sa.String(32), nullable=False),
    sa.Column("reviewer", sa.Text, nullable=False),
    sa.Column("state", sa.String(16), nullable=False),  # held, lapsed, voted or skipped
    sa.Column("at", sa.Double, nullable=False),  # when it was decided, or its reviewer was last heard from
    sa.Column("shown", sa.JSON, nullable=False),
    sa.Column("ballot", sa.Text, nullable=False),  # the Ballot's JSON
    sa.Column("revealed", sa.Boolean, nullable=False),
    sa.Index("ix_review_tasks_once", "item_id", "reviewer", unique=True),
    sa.Index("ix_review_tasks_state", "queue_id", "state", "reviewer", "at"),
)
