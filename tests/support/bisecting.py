"""What a run blames inside a model, and a bisect of an engine that gave no cause for one."""

import tempfile
from contextlib import aclosing
from dataclasses import replace

from tests.support.model_faults import module_of
from vlmdiff.diagnosis.replay import drift
from vlmdiff.runtime.inside import Forced
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import TraceBuilder
from vlmdiff.transforms.overrides import Overrides


def blamed(run):
    findings = (f for f in run.findings if f.backend != run.reference and not f.harmless)
    return [(f.status, f.cause, f.where, *f.modules[:1]) for f in findings]


def expected(where, reference):
    return [("proven", "model", where, *filter(None, [module_of(where, reference)]))]


async def answer(backend, job):
    builder = TraceBuilder()
    async with aclosing(backend.stream(job)) as updates:
        async for update in updates:
            builder.add(update)
    return builder.trace()


async def bisected(reference, engine, request, blobs):
    """The measurements of each block."""
    job = Job(request.conversation, request.decoding, blobs)
    uncached = job.with_overrides(Overrides(bypass_caches=("prefix", "image")))
    own = (await reference.prepare(job)).fields
    with tempfile.TemporaryFile() as recording:
        asked = uncached if engine.capabilities.bypass_caches else job
        trace = await answer(engine, replace(asked, recording=recording))
        ids, steps = own["prompt_token_ids"], drift.usable_steps(trace)
        forced = Forced(
            [step.id for step in steps],
            [tuple(drift.reported(step)) for step in steps],
            drift.coarser(trace),
            len(ids),
            [at for at, token in enumerate(ids) if token in own["image_token_ids"]],
        )
        return (await reference.bisect(job, forced, recording)).measured
