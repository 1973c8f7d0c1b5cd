import asyncio
from contextlib import asynccontextmanager

import pytest

from tests.support.batches import until
from tests.support.fakes import FakeBackend, fake_pool
from tests.support.stored_runs import found
from vlmdiff.errors import BusyError, StorageError
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.openai_format import parse_body
from vlmdiff.runs.runner import Runner
from vlmdiff.runs.traffic import Traffic


@pytest.fixture(autouse=True)
def _however_busy_this_machine_is(monkeypatch):
    monkeypatch.setattr("vlmdiff.runs.traffic._LATE_SECONDS", 60)


@asynccontextmanager
async def serving(store, backends, **settings):
    async with Runner(fake_pool(backends, **settings), store) as runner, Traffic(runner) as traffic:
        yield traffic


async def send(traffic, model, question="Hi"):
    body = parse_body({"messages": [{"role": "user", "content": question}]}, Limits())
    return await traffic.answer(traffic.backend_for(model), body, "shop", [])


async def answered(traffic, model, question="Hi"):
    reply = await send(traffic, model, question)
    async with asyncio.timeout(60):
        while await reply.updates.get():
            pass
    return reply


async def logged(traffic, store, reply, question="Hi"):
    await until(lambda: question in found(store))
    return await traffic.runner.finished(reply.run_id)


async def test_a_request_outside_the_sample_is_logged_and_goes_to_no_other_backend(store):
    other = FakeBackend()
    async with serving(
        store, {"b": other, "a": FakeBackend()}, traffic={"sample_rate": 0, "backend": "a"}
    ) as traffic:
        run = await logged(traffic, store, await answered(traffic, "any-model"))
    assert ([(r.backend, r.text) for r in run.results], other.jobs) == ([("a", "A red square.")], [])
    assert "sample_rate" in run.notes[0]


async def test_comparisons_past_their_limit_are_shed_and_one_in_an_answers_way_is_stopped(store):
    slow = FakeBackend(then="hang", concurrency=1)
    async with serving(store, {"a": FakeBackend(), "slow": slow}, traffic={"comparisons": 1}) as traffic:
        first = await answered(traffic, "a")
        await until(lambda: slow.open_streams)
        shed = await logged(traffic, store, await answered(traffic, "a", "Second"), "Second")
        assert len(shed.results) == len(slow.jobs) == 1 and "delayed" in shed.notes[0]
        slow.then = None
        assert (await answered(traffic, "slow", "Third")).generation.status == "ok"
        stopped = await logged(traffic, store, first)
    assert ([r.status for r in stopped.results], stopped.verdict) == (["ok", "cancelled"], "inconclusive")
    assert "delayed" in stopped.notes[0]


async def test_answers_do_not_wait_for_the_database_and_are_limited_as_runs_are(store, monkeypatch, caplog):
    def refuse(*_):
        raise StorageError("The disk is full.")

    monkeypatch.setattr(store, "create", refuse)
    backends = {"a": FakeBackend(), "stuck": FakeBackend(then="hang")}
    async with serving(store, backends, limits=Limits(runs_in_flight=1)) as traffic:
        assert (await answered(traffic, "a")).generation.result().text == "A red square."
        await until(lambda: "was not logged. The disk is full." in caplog.text)
        stuck = await send(traffic, "stuck")
        with pytest.raises(BusyError, match="runs_in_flight"):
            await send(traffic, "a")
        stuck.abandon()


async def test_a_process_whose_timers_run_late_asks_no_other_backend(store, monkeypatch):
    monkeypatch.setattr("vlmdiff.runs.traffic._LATE_SECONDS", -1)
    async with serving(store, {"a": FakeBackend(), "b": FakeBackend()}) as traffic:
        run = await logged(traffic, store, await answered(traffic, "a"))
    assert len(run.results) == 1 and "delayed" in run.notes[0]
