"""Reducing faults that are planted in real transformers."""

import asyncio

import pytest

from tests.support.altered import default_system
from tests.support.requests import ask
from tests.support.toy import picture, saved, sideways_jpeg
from ui.report.documents import html_report, markdown_report
from vlmdiff.config.backend import BackendConfig
from vlmdiff.config.file import DiagnosisConfig
from vlmdiff.errors import BusyError, InputError
from vlmdiff.runs.reduction.sentences import describe_leftovers
from vlmdiff.runtime.pool import ConfiguredBackend
from vlmdiff.schema.request import Column
from vlmdiff.schema.run import Run
from vlmdiff.transforms.overrides import Overrides

RED, SIDEWAYS = saved(picture("red")), sideways_jpeg(picture("blue", "triangle"))
BGR, NO_EXIF = Overrides(images=("bgr",)), Overrides(images=("ignore_exif",))
SIMPLE = ask(RED, "Describe the image.", max_tokens=12)
FIVE_TURNS = ask(
    "Where is it?",
    history=[
        ("user", (RED, "This is Ingrid's passport.")),
        ("assistant", ("A red square at the top left.",)),
        ("user", ("What colour is it?",)),
        ("assistant", ("Red.",)),
        ("user", (SIDEWAYS, "And Ingrid's visa?")),
        ("assistant", ("A blue triangle at the top left.",)),
        ("user", ("What shape is it?",)),
        ("assistant", ("A triangle.",)),
    ],
    max_tokens=12,
    stop=("Ingrid",),
)


async def started(runner, scene, depth="replay"):
    return await runner.finished((await runner.start(*scene, depth=depth)).id)


async def reduced(runner, run, column=None):
    await runner.reduce(run.id, column)
    reduction = (await runner.finished(run.id)).reduction
    assert reduction.error == ""
    return runner.store.get(reduction.run_id)


def stored_runs(store):
    with store.database.read() as connection:
        return connection.exec_driver_sql("SELECT count(*) FROM runs").scalar()


@pytest.mark.parametrize("view", ["full", "plain"])
async def test_five_turns_and_two_photos_become_one_turn_and_a_generated_picture(
    runner_of, engine, store, view
):
    runner = runner_of(prod=engine(NO_EXIF, view=view))
    run = await started(runner, FIVE_TURNS)
    case = await reduced(runner, run)
    (message,), (image,) = case.request.conversation.messages, case.request.conversation.images()
    assert (message.role, image.mime, image.orientation, image.width) == ("user", "image/jpeg", 6, 112)
    assert image.sha256 not in FIVE_TURNS[1]
    assert (case.verdict, case.diagnosis.depth, case.origin.parent_id) == ("mismatch", "full", run.id)
    assert (case.findings[0].cause, "EXIF" in case.findings[0].summary) == ("image_pixels", True)
    assert (case.reduced.left, case.reduced.before.turns, case.reduced.after.turns) == ((), 5, 1)
    assert (stored_runs(store), store.get(run.id).diagnosis.depth) == (2, "full")
    for report in (html_report(case, store.blobs(case.blob_names()), False), markdown_report(case, False)):
        assert "None of your images or text is left" in report
        assert "Ingrid" not in report + case.model_dump_json()


async def test_the_word_that_sets_a_fault_off_is_kept_and_owned_up_to(runner_of, engine):
    async def on_a_word(job, _):
        return job.with_overrides(Overrides(system="Hi.")) if "visa" in job.conversation.question else job

    runner = runner_of(prod=engine(on_a_word))
    case = await reduced(
        runner, await started(runner, ask(RED, "Is this Ingrid's visa or not?", max_tokens=8))
    )
    assert (case.request.conversation.question.strip(), case.reduced.left) == ("visa", ("text",))
    assert describe_leftovers(case.reduced) == "This case still holds some of your text."


async def test_a_smaller_case_that_shows_only_another_cause_is_not_accepted(runner_of, engine):
    async def by_request(job, backend):
        if any(job.conversation.images()):
            return job.with_overrides(BGR)
        return await default_system("You are a helpful assistant.")(job, backend)

    runner = runner_of(prod=engine(by_request, view="plain"))
    case = await reduced(runner, await started(runner, SIMPLE))
    assert (case.reduced.after.images, case.findings[0].cause) == (1, "image_pixels")


async def test_a_search_that_runs_out_of_trials_says_so(runner_of, engine):
    runner = runner_of(prod=engine(NO_EXIF))
    run = await started(runner, FIVE_TURNS, "full")
    runner.pool.config = runner.pool.config.replace(diagnosis=DiagnosisConfig(experiments=3))
    case = await reduced(runner, run)
    assert (case.reduced.trials, case.reduced.complete, case.reduced.left) == (3, False, ())


async def test_a_fault_that_has_gone_is_reported_and_nothing_is_stored(runner_of, engine, store):
    runner = runner_of(prod=(prod := engine(BGR)))
    run = await started(runner, SIMPLE, "full")
    prod.faults = ()
    await runner.reduce(run.id)
    await runner.finished(run.id)
    assert "did not reproduce" in store.get(run.id).reduction.error
    assert stored_runs(store) == 1


async def test_what_cannot_be_reduced_is_refused_with_the_reason(runner_of, engine):
    runner = runner_of(prod=engine(BGR), twin=engine())
    pasted = Column(name="pasted answer", pasted="A green circle.")
    run = await started(runner, (SIMPLE[0].replace(columns=(*runner.pool.columns(), pasted)), SIMPLE[1]))
    clean = await started(runner, (SIMPLE[0].replace(columns=runner.pool.columns(["hf", "twin"])), SIMPLE[1]))
    old = runner.pool.get("prod")
    changed = BackendConfig(engine="hidden", dtype="float16")
    runner.pool.backends["prod"] = ConfiguredBackend("prod", changed, old.backend, old.scheduler)
    for refused, column, reason in [
        (clean, None, "no mismatch to reduce: its verdict is identical"),
        (run, "twin", "twin has no mismatch"),
        (run, "nope", "no column named 'nope'"),
        (run, "pasted answer", "cannot be asked again"),
        (run, None, "config of prod has changed"),
    ]:
        with pytest.raises(InputError, match=reason):
            await runner.reduce(refused.id, column)


@pytest.fixture
async def hanging(runner_of, engine):
    """A runner, a diagnosed run, and an event that is set once its engine hangs on a later request."""
    runner, hung = runner_of(prod=(prod := engine(BGR))), asyncio.Event()
    run = await started(runner, SIMPLE, "full")

    async def hang(*_):
        hung.set()
        await asyncio.Event().wait()

    prod.faults = (hang,)
    return runner, run, hung


async def test_a_second_click_joins_the_first_and_stop_keeps_the_diagnosis(hanging, store):
    (runner, run, hung), admitted = hanging, []
    for _ in range(2):
        await runner.reduce(run.id, admissions=[lambda: admitted.append(1)])
    await hung.wait()
    crashed = store.get(run.id).interrupted()
    assert (crashed.state, crashed.diagnosis, crashed.reduction.activity) == ("done", run.diagnosis, "")
    await runner.cancel(run.id)
    await runner.finished(run.id)
    stopped: Run = store.get(run.id)
    assert (stopped.state, stopped.findings, admitted) == ("done", run.findings, [1])
    assert stopped.reduction.error == "Stopped before the reduction ended."


async def test_a_hanging_engine_ends_at_the_time_limit(hanging):
    runner, run, _ = hanging
    runner.pool.config = runner.pool.config.replace(diagnosis=DiagnosisConfig(seconds=0.2))
    await runner.reduce(run.id)
    assert "ran out of time" in (await runner.finished(run.id)).reduction.error


async def test_a_case_that_does_not_fit_the_storage_quota_is_not_stored(runner_of, engine, store):
    def full(size):
        raise BusyError(f"No room for {size} bytes.")

    runner = runner_of(prod=engine(BGR))
    run = await started(runner, SIMPLE)
    await runner.reduce(run.id, room=full)
    assert (await runner.finished(run.id)).reduction.error.startswith("No room for")
    assert stored_runs(store) == 1
