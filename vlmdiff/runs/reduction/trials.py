"""Running a request without storing it, behind people's own requests."""

import asyncio
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime

from vlmdiff.diagnosis.stages import diagnose
from vlmdiff.errors import EngineError
from vlmdiff.inputs.images import Blobs
from vlmdiff.runtime.generation import Generation
from vlmdiff.runtime.pool import BackendPool
from vlmdiff.runtime.reconstruction import with_token_text
from vlmdiff.runtime.scheduler import Priority
from vlmdiff.schema.findings import Depth
from vlmdiff.schema.request import Column, Request
from vlmdiff.schema.run import Result, Run
from vlmdiff.sentences import say


@dataclass(frozen=True)
class Trial:
    run: Run
    blobs: Blobs

    async def diagnosed(self, pool: BackendPool, depth: Depth) -> "Trial":
        run = self.run
        async for update in diagnose(self.run, self.blobs, pool, depth):
            run = update
        return Trial(run.replace(state="done", diagnosis=run.diagnosis.replace(activity="")), self.blobs)


async def answered(request: Request, reference: str, blobs: Blobs, pool: BackendPool) -> Trial:
    """Raises EngineError if a column does not answer."""
    held = dict(blobs)

    async def answer(column: Column) -> Result:
        generation = Generation(column.name, pool.get(column.backend))
        try:
            job = await pool.job(request, column, blobs)
        except Exception as error:
            generation.fail(error)
        else:
            await generation.produce(job, Priority.EXPERIMENT)
        held.update(generation.builder.blobs)
        return await with_token_text(generation.result(), pool.vocabularies, decoding=generation.decoding)

    results = await asyncio.gather(*map(answer, request.columns))
    if failed := next((result for result in results if result.status != "ok"), None):
        raise EngineError(
            say("{backend} did not answer: {error}", backend=failed.backend, error=failed.error)
        )
    run = Run(
        id=secrets.token_hex(8),
        created_at=datetime.now(UTC),
        state="diagnosing",
        request=request,
        reference=reference,
        results=tuple(results),
    )
    return Trial(run, held)
