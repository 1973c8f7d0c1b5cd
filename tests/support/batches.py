"""Cases for tests, and a batch service on fake backends."""

import asyncio
import io
import json
from contextlib import asynccontextmanager

from storage.batches.queries import SqlBatchQueries
from storage.batches.store import SqlBatchStore
from tests.support.fakes import fake_pool
from vlmdiff.batches.batch import Plan
from vlmdiff.batches.cases import ReadingOptions
from vlmdiff.batches.execution.service import Batches
from vlmdiff.batches.reading.files.bundle import File
from vlmdiff.batches.reading.sources import from_files
from vlmdiff.batches.reports.summary import summarise
from vlmdiff.inputs.limits import Limits
from vlmdiff.runs.runner import Runner


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def questions(count, **more):
    return [{"prompt": f"q{number}", **more} for number in range(count)]


def uploaded(files, limits=None, **options):
    """A source made of {name: bytes}, as if from a browser."""
    listed = [File(name, len(data), lambda data=data: io.BytesIO(data)) for name, data in files.items()]
    return from_files("cases", listed, ReadingOptions(**options), limits or Limits())


@asynccontextmanager
async def service(store, backends, **settings):
    async with (
        Runner(fake_pool(backends, **settings), store) as runner,
        Batches(runner, SqlBatchStore(store), SqlBatchQueries(store.database)) as batches,
    ):
        yield batches


async def start(batches, records, images=None, **plan):
    source = (
        records if hasattr(records, "entries") else uploaded({"c.jsonl": jsonl(records), **(images or {})})
    )
    batch = await batches.create(source.name, Plan(**{"representatives": 0} | plan), "ann")
    await batches.begin(batch, source)
    return batch.id


async def ended(batches, batch_id):
    async with asyncio.timeout(120):
        async for batch in batches.watch(batch_id, 0.05):  # noqa: B007
            pass
    return summarise(batch, batches.queries)


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)
