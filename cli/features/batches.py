"""Wiring for the Batch page, and for taking over batches whose process has died."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from cli.feature import Core, Feature
from storage.batches.queries import SqlBatchQueries
from storage.batches.store import SqlBatchStore
from ui.batch.page import batch_page
from ui.batch.starting import clear_forsaken_uploads
from vlmdiff.batches.execution.service import Batches


def feature(core: Core) -> Feature:
    batches = Batches(core.runner, SqlBatchStore(core.store), SqlBatchQueries(core.store.database))

    @asynccontextmanager
    async def running() -> AsyncIterator[None]:
        await asyncio.to_thread(clear_forsaken_uploads)
        async with batches:
            lookout = asyncio.create_task(batches.look_after())
            try:
                yield
            finally:
                lookout.cancel()

    return Feature(pages=(batch_page(batches),), running=running)
