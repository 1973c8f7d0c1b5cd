"""Finished runs written straight into a log, for tests of what reads it."""

import secrets
from datetime import UTC, datetime

from PIL import Image

from storage.review.queues import SqlQueues
from storage.search.history import SqlHistory
from tests.support.requests import ask
from vlmdiff.auth.viewer import LOCAL, Viewer
from vlmdiff.inputs.images import encode
from vlmdiff.review.queues import NewQueue
from vlmdiff.review.votes import Ballot
from vlmdiff.runs.history import RunFilter
from vlmdiff.schema.findings import Finding, worst
from vlmdiff.schema.request import Column
from vlmdiff.schema.run import Origin, Result, Run
from vlmdiff.schema.trace import EngineInfo

ENGINES = {"hf": "transformers", "prod": "vllm", "edge": "lmdeploy"}


def png(colour, size=(48, 32)):
    return encode(Image.new("RGB", size, colour), "PNG")


def person(name, role="annotator"):
    return Viewer(name=name, role=role)


def finished_run(*parts, answers=None, causes=(), at=None, model="tiny", history=(), **origin):
    """A run and its blobs. An answer of None is an error. `causes` is (backend, cause, status) triples."""
    answers = answers or {"hf": "A cat.", "prod": "A dog."}
    reference = next(iter(answers))
    request, blobs = ask(*parts, history=history, columns=[Column(name=n, backend=n) for n in answers])
    results = [
        Result(
            backend=name,
            engine=EngineInfo(engine=ENGINES.get(name, f"{name}-engine"), model=model),
            text=text or "",
            status="error" if text is None else "ok",
            error="The engine ran out of memory." if text is None else None,
            verdict=None if name == reference else _verdict(text, answers[reference]),
        )
        for name, text in answers.items()
    ]
    run = Run(
        id=secrets.token_hex(8),
        created_at=datetime.fromisoformat(at) if at else datetime.now(UTC),
        state="done",
        origin=Origin(**origin),
        request=request,
        reference=reference,
        results=results,
        verdict=worst(result.verdict for result in results[1:]),
        findings=[Finding(backend=b, cause=c, status=s, summary=f"Planted {c}.") for b, c, s in causes],
    )
    return run, blobs


def _verdict(text, reference):
    return "inconclusive" if text is None else "identical" if text == reference else "mismatch"


def keep(store, *parts, **options):
    run, blobs = finished_run(*parts, **options)
    store.create(run, blobs)
    return run


def found(store, viewer=LOCAL, **given):
    """The questions on the first page of History."""
    return [run.question for run in SqlHistory(store.database).page(viewer, RunFilter(**given)).runs]


def make_queue(store, **options):
    return SqlQueues(store.database).create(LOCAL, NewQueue(**{"name": "Queue"} | options))


def ballot_for(task, pick, **more):
    """`pick` is a column's name, or a choice such as "tie"."""
    places = [place for place, columns in enumerate(task.shown) if pick in columns]
    return Ballot(choice="best", best=places[0], **more) if places else Ballot(choice=pick, **more)


def work_through(desk, reviewer, queue, pick, **more):
    """Vote until nothing is left. `pick` may be a dict by question. Returns the questions seen."""
    seen = []
    while tasks := desk.hand(reviewer, queue.id).new:
        seen.append(tasks[0].run.request.conversation.question)
        mine = pick[seen[-1]] if isinstance(pick, dict) else pick
        desk.save(reviewer, tasks[0].token, ballot_for(tasks[0], mine, **more))
    return seen
