"""Deleting the oldest runs. Running and queued-for-review ones stay, and a batch is deleted as a whole."""

import logging
import time
from collections.abc import Iterator

import sqlalchemy as sa

from storage.batches.store import SqlBatchStore
from storage.runs.deletion import delete_runs, delete_stale_uploads
from storage.runs.store import RunStore
from storage.runs.usage import stored_bytes
from storage.schema import review
from storage.schema.batches import batches
from storage.schema.runs import runs
from vlmdiff.config.server import RetentionConfig

log = logging.getLogger(__name__)

DAY = 86_400
UPLOAD_DAYS = 2
"""How long the image of a draft that was never sent is kept."""
AT_ONCE = 100
SPARED_SECONDS = DAY
"""Newer runs are never deleted for space, or a database full of review queues would lose each new run."""

_KEPT = runs.c.owner.is_not(None) | sa.exists().where(review.items.c.run_seq == runs.c.seq)
_RUNS = sa.select(runs.c.created_at, runs.c.seq).where(
    ~_KEPT, ~sa.exists().where(batches.c.id == runs.c.batch_id)
)
_BATCHES = sa.select(batches.c.created_at, batches.c.id).where(
    batches.c.owner.is_(None), ~sa.exists().where(runs.c.batch_id == batches.c.id, _KEPT)
)


def apply_retention(store: RunStore, retention: RetentionConfig) -> Iterator[None]:
    """Yields between steps, so that a server can stop part-way."""
    delete_stale_uploads(store.database, min(UPLOAD_DAYS, retention.days or UPLOAD_DAYS) * DAY)
    while retention.days and _delete_oldest(store, time.time() - retention.days * DAY, AT_ONCE):
        yield
    while retention.gigabytes and (size := stored_bytes(store.database)) > retention.gigabytes * 1e9:
        count = store.database.scalar(sa.select(sa.func.count()).select_from(runs)) or 0
        # Runs vary in size, so take a cautious part of the excess and measure again.
        cautious = int(count * (1 - retention.gigabytes * 1e9 / size) / 8)
        if not _delete_oldest(store, time.time() - SPARED_SECONDS, min(max(cautious, 1), AT_ONCE)):
            log.warning("The database is past retention.gigabytes, but its runs are recent or under review.")
            return
        yield


def _delete_oldest(store: RunStore, before: float, most: int) -> bool:
    with store.database.read() as connection:
        batch = connection.execute(
            _BATCHES.where(batches.c.created_at < before).order_by(batches.c.created_at).limit(1)
        ).first()
        older = _RUNS.where(runs.c.created_at < (batch.created_at if batch else before))
        seqs = [row.seq for row in connection.execute(older.order_by(runs.c.created_at).limit(most))]
    if seqs:
        delete_runs(store.database, seqs)
    elif batch:
        SqlBatchStore(store).delete(batch.id)
    return bool(seqs or batch)
