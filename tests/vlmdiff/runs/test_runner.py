import asyncio

import pytest

from tests.support.fakes import FakeBackend, fake_pool
from tests.support.requests import ask, compare
from tests.support.toy import picture, saved
from vlmdiff.errors import EngineError, InputError, StorageError
from vlmdiff.inputs.conversation import Conversation, Message
from vlmdiff.inputs.limits import Limits
from vlmdiff.runs.runner import Runner
from vlmdiff.runtime.scheduler import Priority, Scheduler
from vlmdiff.schema.request import Request
from vlmdiff.schema.trace import observed


async def until(runner, run_id, condition):
    async with asyncio.timeout(20):
        async for run in runner.watch(run_id, 0.01):
            if condition(run):
                return run
    raise AssertionError("The run ended first.")


async def test_a_hung_or_dead_engine_holds_up_no_other_column(store):
    hung, dead = FakeBackend("Half an", then="hang"), FakeBackend("A", then=EngineError("It died."))
    async with Runner(fake_pool({"good": FakeBackend(), "hung": hung, "dead": dead}), store) as runner:
        run = await runner.start(*ask("Hi"))
        await until(runner, run.id, lambda now: [r.status for r in now.results] == ["ok", "running", "error"])
        await runner.cancel(run.id)
        await runner.finished(run.id)
    kept = [(result.status, result.text, result.error) for result in store.get(run.id).results]
    assert kept == [("ok", "A red square.", None), ("cancelled", "Half an", None), ("error", "A", "It died.")]
    assert hung.open_streams == 0


async def test_stopping_a_hung_engine_leaves_the_others_mismatch_standing(store):
    def given(prompt):
        backend = FakeBackend()
        own = backend.stream

        async def stream(job):
            yield observed(prompt=prompt)
            async for update in own(job):
                yield update

        backend.stream = stream
        return backend

    backends = {"one": given("Hi"), "other": given("Be brief. Hi"), "hung": FakeBackend(then="hang")}
    async with Runner(fake_pool(backends), store) as runner:
        run = await runner.start(*ask("Hi"), depth="full")
        await until(runner, run.id, lambda now: [r.status for r in now.results] == ["ok", "ok", "running"])
        await runner.cancel(run.id)
        run = await runner.finished(run.id)
    assert (run.verdict, run.result("other").verdict) == ("mismatch", "mismatch")
    assert (run.diagnosis.depth, run.diagnosis.note) == ("replay", "")


async def test_a_silent_engine_ends_in_a_timeout_that_names_the_setting(store):
    hung = FakeBackend(then="hang")
    async with Runner(fake_pool({"hung": hung}, timeout=0.2), store) as runner:
        (result,) = (await compare(runner, "Hi")).results
    assert "backends.hung.timeout" in result.error
    assert hung.stalls == 1


async def test_engines_get_the_text_and_the_image_bytes_as_they_were_given(store):
    engine, image = FakeBackend(), saved(picture(), "BMP")
    async with Runner(fake_pool({"a": engine}), store) as runner:
        await compare(runner, " two  spaces\r\n", image, system="")
    system, user = engine.jobs[0].conversation.messages
    assert (system.content, user.content[0].text) == ("", " two  spaces\r\n")
    assert engine.jobs[0].blobs[user.content[1].sha256] == image


async def test_columns_that_follow_their_own_history_are_compared_as_text_only(store):
    def echo(job):
        return job.conversation.messages[1].text

    answer = Message(role="assistant", content="A", by_column={"a": "A", "b": "B"})
    turns = (Message(role="user", content="?"), answer, Message(role="user", content="Again?"))
    async with Runner(fake_pool({"a": FakeBackend(echo), "b": FakeBackend(echo)}), store) as runner:
        run = await runner.start(Request(conversation=Conversation(messages=turns)), {})
        run = await runner.finished(run.id)
    assert [result.text for result in run.results] == ["A", "B"]
    assert (run.verdict, run.findings) == ("inconclusive", ())
    assert "own history" in run.results[1].verdict_reason


@pytest.mark.parametrize("limit", ["images", "characters", "messages", "columns"])
async def test_a_request_past_a_limit_is_refused_before_any_engine_sees_it(store, limit):
    engine, image = FakeBackend(), saved(picture())
    pool = fake_pool({"a": engine, "b": engine}, limits=Limits(**{limit: 1}))
    async with Runner(pool, store) as runner:
        with pytest.raises(InputError, match=f"limits.{limit}"):
            await runner.start(*ask(image, image, "Hi", system=""))
    assert engine.jobs == []


async def test_a_person_goes_before_experiments_and_batches():
    scheduler, order = Scheduler(1), []

    async def take(priority):
        async with scheduler.slot(priority):
            order.append(priority)

    async with scheduler.slot(Priority.BATCH):
        waiting = [asyncio.create_task(take(priority)) for priority in reversed(Priority)]
        await asyncio.sleep(0)
    await asyncio.gather(*waiting)
    assert order == [Priority.INTERACTIVE, Priority.REPLAY, Priority.EXPERIMENT, Priority.BATCH]


async def test_a_write_is_retried_and_the_run_says_so_meanwhile(store, monkeypatch):
    save, disk = store.save_result, {"full": True}

    def save_if_there_is_room(*arguments):
        if disk["full"]:
            raise StorageError("The disk is full.")
        save(*arguments)

    monkeypatch.setattr("vlmdiff.retrying.RETRY_SECONDS", 0.01)
    monkeypatch.setattr(store, "save_result", save_if_there_is_room)
    async with Runner(fake_pool({"a": FakeBackend()}), store) as runner:
        run = await runner.start(*ask("Hi"), notes=["Mine."])
        unsaved = await until(runner, run.id, lambda now: len(now.notes) > 1)
        disk["full"] = False
        await runner.finished(run.id)
    assert unsaved.notes == ("Mine.", "Not saved yet; retrying. The disk is full.")
    assert (store.get(run.id).notes, store.get(run.id).results[0].text) == (("Mine.",), "A red square.")
