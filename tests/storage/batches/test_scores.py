"""Unread replies, from the summary and the gate to settling, extracting, comparing and exporting."""

import csv
import io

import pytest

from storage.batches.queries import SqlBatchQueries
from storage.batches.store import SqlBatchStore
from storage.transfer.exporting import export
from storage.transfer.importing import import_runs
from tests.support.batches import ended, service, start
from tests.support.fakes import FakeBackend
from vlmdiff.batches.reports.comparison import compare
from vlmdiff.batches.reports.summary import every_case, summarise
from vlmdiff.batches.reports.tolerances import Tolerances
from vlmdiff.batches.rescoring import Scoring, settle
from vlmdiff.batches.store import CaseFilter
from vlmdiff.errors import EngineError
from vlmdiff.runs.history import RunFilter

REPLIES = {"q0": "It is 20.", "q1": "21", "q2": "20 or 30", "q3": "20"}
CASES = [{"index": 10 + n, "prompt": f"q{n}", "answer": "20", "category": "ab"[n % 2]} for n in range(4)]


def asked(job):
    return job.conversation.question


def engines():
    return {"ref": FakeBackend("20"), "b": FakeBackend(lambda job: REPLIES[asked(job)])}


@pytest.fixture
async def batches(store):
    async with service(store, engines() | {"judge": FakeBackend("30")}) as running:
        yield running


@pytest.fixture
async def batch(batches):
    return (await ended(batches, await start(batches, [*CASES, {}], backends=("ref", "b")))).batch


def own(batches, batch):
    return summarise(batch, batches.queries).engines[1]


async def test_accuracy_has_its_unread_count_and_is_given_for_each_category(batches, batch):
    engine = own(batches, batch)
    assert dict(engine.accuracy) == {"cases": 4, "exact": 1, "contains": 2, "unread": 1}
    assert {value: (a.contains, a.unread) for value, a in engine.accuracy_by["category"].items()} == {
        "a": (1, 1),
        "b": (1, 0),
    }
    for where, labels in (
        ({"credited": "unread"}, ["12"]),
        ({"credited": "right"}, ["10", "13"]),
        ({"column": ("category", "b")}, ["11", "13"]),
    ):
        assert [row.label for row in batches.queries.cases(batch.id, CaseFilter(**where), 9)] == labels


async def test_the_interval_of_lost_accuracy_covers_both_ways_of_settling(batches, batch):
    def drop():
        return (
            summarise(batch, batches.queries, Tolerances(max_accuracy_drop=0.3)).engines[1].cost.contains_drop
        )

    open_, ends = drop(), []
    for to in ("right", "wrong"):
        settle(batches.store, batch.id, 2, "b", to, "ann")
        ends.append(drop())
    assert (open_.unread, open_.least, open_.most) == (1, 1 / 4, 2 / 4)
    assert (open_.low, open_.high, [end.unread for end in ends]) == (ends[0].low, ends[1].high, [0, 0])


@pytest.mark.parametrize(
    ("settled", "state"), [("unsettled", "unsettled"), ("right", "within"), ("wrong", "exceeded")]
)
async def test_a_gate_that_an_unread_reply_could_decide_waits_for_it(batches, settled, state):
    batch = (await ended(batches, await start(batches, CASES[::2], backends=("ref", "b")))).batch
    settle(batches.store, batch.id, 1, "b", settled, "ann")
    summary = summarise(batch, batches.queries, Tolerances(max_accuracy_drop=0))
    assert [one.state for one in summary.tolerances] == [state]


async def test_scoring_again_asks_no_engine_and_keeps_what_a_person_settled(batches, batch):
    settle(batches.store, batch.id, 2, "b", "wrong", "ann")
    await Scoring.of("5%", "judge").apply(batches.store, batch.id, batches.runner.pool)
    engine = own(batches, batch)
    assert (engine.accuracy.contains, engine.accuracy.unread) == (3, 0)
    assert [by.sentence for by in engine.scored_by] == [
        "3 by version 3 of the rules, with numbers within 5%",
        "1 settled by ann",
    ]
    assert [len(one.backend.jobs) for one in batches.runner.pool.backends.values()] == [4, 4, 0]
    settle(batches.store, batch.id, 2, "b", "unsettled", "ann")
    assert own(batches, batch).accuracy.unread == 1


async def test_a_model_extracts_only_unread_replies_and_its_scores_are_marked(batches, batch):
    await Scoring(extractor="judge").apply(batches.store, batch.id, batches.runner.pool)
    await Scoring().apply(batches.store, batch.id, None)
    (job,) = batches.runner.pool.get("judge").backend.jobs
    result = list(every_case(batch.id, batches.queries))[2].results[1]
    assert "20 or 30" in asked(job)
    assert (result.match.word, result.read, result.scored_by) == ("wrong", "30", "model judge")


async def test_a_comparison_is_over_the_same_cases_and_says_what_it_leaves_out(store, batches, batch):
    def failing(job):
        if asked(job) == "q0":
            raise EngineError("It fell over.")
        return "20" if asked(job) == "q1" else REPLIES[asked(job)]

    async with service(store, engines() | {"b": FakeBackend(failing)}) as later:
        after = await ended(later, await start(later, [*CASES[:3], CASES[3] | {"answer": "7"}]))
    found = compare(summarise(batch, batches.queries), after, batches.queries)
    engine = found.engines[1]
    assert engine.left_out == {"failed_after": 1, "unread": 1, "expected_changed": 1}
    assert [(side.accuracy.contains, side.accuracy.cases) for side in (engine.before, engine.after)] == [
        (0, 1),
        (1, 1),
    ]
    assert (engine.gained, engine.lost, engine.worse) == (1, 0, 1)
    assert ("q1", "21", "20") in [
        (one.question, one.answer_before, one.answer_after) for one in found.changes
    ]


async def test_the_exports_have_the_scores_and_an_import_has_the_batch(store, batches, batch):
    settle(batches.store, batch.id, 1, "b", "right", "ann")
    table = b"".join(export(store.database, "csv", RunFilter())).decode("utf-8-sig")
    rows = [row for row in csv.DictReader(io.StringIO(table)) if row["backend"] == "b"]
    assert sorted((row["case_name"], row["score"], row["read"], row["scored_by"]) for row in rows)[:3] == [
        ("10", "right", "20", "rules 3"),
        ("11", "right", "21", "person ann"),
        ("12", "unread", "20 / 30", "rules 3"),
    ]
    lines, before = b"".join(export(store.database, "jsonl", RunFilter())), summarise(batch, batches.queries)
    await batches.delete(batch.id)
    for ending in ("added", "present"):
        assert {line.ending for line in import_runs(store, io.BufferedReader(io.BytesIO(lines)))} == {ending}
    imported = summarise(SqlBatchStore(store).get(batch.id), SqlBatchQueries(store.database))
    assert imported.replace(batch=before.batch) == before and imported.batch.bad_rows == 1
