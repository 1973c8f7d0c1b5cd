"""A database that e974384 wrote opens whole.

make_database.py.txt made it with that commit's own commands and store, on the toy model: `hf` is the
reference, and `swapped` gets its images as BGR. e974384.jsonl.xz is that commit's export of it.
"""

import asyncio
import csv
import hashlib
import io
import json

import pytest
from PIL import Image

from cli.wiring import open_store
from storage.accounts import AccountStore
from storage.batches.queries import SqlBatchQueries
from storage.batches.store import SqlBatchStore
from storage.review.queues import SqlQueues
from storage.search.history import SqlHistory
from tests.storage.released.files import exported, released, without_new_keys
from tests.support.stored_runs import found, keep
from vlmdiff.auth.viewer import LOCAL
from vlmdiff.batches.reports.summary import every_case, summarise
from vlmdiff.batches.reports.tolerances import Tolerances
from vlmdiff.batches.rescoring import Scoring
from vlmdiff.batches.scoring import RULES_VERSION
from vlmdiff.config.file import Config
from vlmdiff.review.results import results
from vlmdiff.runs.history import RunFilter

FIRST_RUN, BATCH = "9589087203becf10", "021b0dba06fb3e44"
SEE, DESCRIBE, SKY = "What do you see?", "Describe the image.", "What colour is the sky?"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("VLMDIFF_HOME", str(tmp_path))
    (tmp_path / "runs.db").write_bytes(released("e974384.db.xz"))
    with open_store(Config()) as opened:
        yield opened


def test_a_run_has_its_answers_finding_experiments_and_images(store):
    run = store.get(FIRST_RUN[:6])
    assert (run.state, run.verdict, run.reference) == ("done", "mismatch", "hf")
    assert [r.text for r in run.results] == [
        "A red square in the top left.",
        "A blue square in the top left.",
    ]
    assert [(f.backend, f.cause, f.status) for f in run.findings] == [("swapped", "image_pixels", "proven")]
    assert run.experiments
    blobs = store.blobs(run.blob_names())
    assert all(hashlib.sha256(data).hexdigest() == name for name, data in blobs.items())
    (image,) = run.request.conversation.images()
    assert Image.open(io.BytesIO(blobs[image.sha256])).getpixel((20, 20)) == (220, 30, 30)


def test_search_finds_its_runs_notes_and_tags_beside_a_new_run(store):
    keep(store, "A new one in cyan")
    assert found(store, q="cyan") == ["A new one in cyan", SKY]
    assert found(store, q="颜色") == found(store, tag="regression") == [SEE]
    assert found(store, cause="image_pixels") == [DESCRIBE, DESCRIBE, SEE]
    assert found(store, batch=BATCH, verdict="identical") == [SKY]
    (note,) = SqlHistory(store.database).page(LOCAL, RunFilter(q="upgrade")).runs[0].notes
    assert (note.author, note.text) == ("ana", "Seen after the upgrade. 颜色不对")


def test_its_batch_has_the_summary_that_it_had(store):
    queries = SqlBatchQueries(store.database)
    summary = summarise(SqlBatchStore(store).get(BATCH), queries)
    assert (summary.batch.name, summary.batch.state) == ("cases.csv", "done")
    assert summary.outcomes == {"identical": 1, "mismatch": 2}
    assert [(e.backend, e.accuracy.contains) for e in summary.engines] == [("hf", 2), ("swapped", 0)]
    assert [(c.cause, c.basis) for c in summary.causes] == [("image_pixels", "1 proven, 1 observed")]
    limited = summarise(summary.batch, queries, Tolerances(max_changed=1))
    assert [judged.state for judged in limited.tolerances] == ["unsettled"]
    rows = list(every_case(BATCH, queries))
    assert [row.outcome for row in rows] == ["mismatch", "mismatch", "identical", None]
    assert [finding.status for finding in rows[0].results[1].findings] == ["proven"]
    assert rows[3].label == "line 5" and "no prompt" in rows[3].problem


def test_its_batch_keeps_its_scores_and_names_their_rules_until_it_is_scored_again(store):
    batches, queries = SqlBatchStore(store), SqlBatchQueries(store.database)

    def rules():
        engines = summarise(batches.get(BATCH), queries).engines
        return [[(by.scorer, by.name, by.count) for by in engine.scored_by] for engine in engines]

    assert rules() == [[("rules", "1", 2)]] * 2
    asyncio.run(Scoring().apply(batches, BATCH, None))
    assert rules() == [[("rules", RULES_VERSION, 2)]] * 2


def test_its_review_queue_has_every_vote(store):
    queues = SqlQueues(store.database)
    (progress,) = queues.listed(LOCAL)
    assert (progress.queue.name, progress.runs, progress.complete) == ("Colours", 3, 3)
    voted = queues.votes(progress.queue.id)
    votes = [("bo", {"hf"}, "The other has the wrong colour."), ("cy", {"hf"}, "")]
    assert [[(v.reviewer, v.outcome, v.note) for v in run.votes] for run in voted] == [votes] * 3
    rates = results(progress.queue, voted).win_rates
    assert [(rate.backend, rate.won, rate.decided) for rate in rates] == [("hf", 3, 3), ("swapped", 0, 3)]


def test_its_account_logs_in(store):
    accounts = AccountStore(store.database)
    assert (accounts.verify("ana", "correct horse battery"), accounts.role_of("ana")) == ("ana", "admin")
    assert accounts.verify("ana", "another password") is None


def test_its_export_has_every_value_that_the_release_exported(store):
    then = [json.loads(line) for line in released("e974384.jsonl.xz").splitlines()]
    today = [json.loads(line) for line in exported(store, "jsonl").splitlines()]
    assert len(then) == 4 and without_new_keys(today, then) == then
    rows = list(csv.DictReader(io.StringIO(exported(store, "csv"), newline="")))
    assert [row["best_votes"] for row in rows] == ["2", "0"] * 3 + ["", ""]
    pairs = [json.loads(line) for line in exported(store, "pairs").splitlines()]
    assert [pair["chosen"][0]["content"][0]["text"].split()[1] for pair in pairs] == ["red", "red", "blue"]


def test_its_batchs_runs_are_found_by_its_name_before_and_after_they_are_tagged(store):
    history = SqlHistory(store.database)
    runs = history.page(LOCAL, RunFilter(batch=BATCH)).runs
    name = f'"{runs[0].batch_name}"'
    assert found(store, q=name) == [SKY, DESCRIBE, DESCRIBE]
    history.tag(LOCAL, runs[0].id, "seen", True)
    assert found(store, q=name) == [SKY, DESCRIBE, DESCRIBE]


def test_its_queue_still_reveals(store):
    assert [each.queue.reveal for each in SqlQueues(store.database).listed(LOCAL)] == [True]
