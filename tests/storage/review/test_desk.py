from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from storage.db.database import Database
from storage.review.desk import SqlDesk
from storage.review.queues import SqlQueues
from storage.search.history import SqlHistory
from tests.support.stored_runs import ballot_for, finished_run, found, keep, make_queue, person, work_through
from vlmdiff.auth.viewer import LOCAL
from vlmdiff.errors import ForbiddenError, InputError, NotFoundError
from vlmdiff.review.decisions import Ruling
from vlmdiff.review.pairs import preference_pairs
from vlmdiff.review.queues import SettingsEdit
from vlmdiff.review.results import for_the_lead, questions_about
from vlmdiff.review.votes import Ballot
from vlmdiff.runs.history import RunFilter

pytestmark = pytest.mark.slow

ANA, BO = person("ana"), person("bo")


@pytest.fixture
def desk(store):
    return SqlDesk(store.database)


def queue_of(store, runs, **options):
    for number in range(runs):
        keep(store, f"q{number}")
    return make_queue(store, **options)


def votes(store, queue):
    return {run.question: run.votes for run in SqlQueues(store.database).votes(queue.id)}


def test_a_queue_takes_the_matching_runs_whose_answers_differ_unless_told_otherwise(store):
    keep(store, "differ", batch_id="b1")
    keep(store, "elsewhere")
    keep(store, "same", answers={"hf": "x", "prod": "x"}, batch_id="b1")
    keep(store, "one failed", answers={"hf": "x", "prod": None}, batch_id="b1")
    keep(store, "both failed", answers={"hf": None, "prod": None}, batch_id="b1")
    store.create(finished_run("unfinished", batch_id="b1")[0].replace(state="running"), {})
    source = RunFilter(batch="b1")
    assert found(store, queue=make_queue(store, source=source).id) == ["differ"]
    every = make_queue(store, source=source, only_differing=False)
    assert found(store, queue=every.id) == ["one failed", "same", "differ"]
    with pytest.raises(InputError, match="nothing to review"):
        make_queue(store, source=RunFilter(q="same"))
    assert len(SqlQueues(store.database).listed(LOCAL)) == 2


def test_people_on_separate_connections_give_each_run_its_reviews_and_never_see_one_twice(store):
    queue = queue_of(store, 20, reviews=2)
    where = store.database.file or store.database.engine.url.render_as_string(hide_password=False)

    def work(name):
        database = Database(where)
        seen = work_through(SqlDesk(database), person(name), queue, "hf")
        database.close()
        return seen

    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(work, "abcd"))
    assert all(len(set(each)) == len(each) for each in seen)
    assert Counter(question for each in seen for question in each) == {f"q{n}": 2 for n in range(20)}


def test_the_order_of_runs_and_of_answers_does_not_follow_the_log(store, desk):
    queue = queue_of(store, 30, reviews=1)
    assert work_through(desk, ANA, queue, "hf") != [f"q{number}" for number in range(30)]
    assert {run[0].shown[0] for run in votes(store, queue).values()} == {("hf",), ("prod",)}


def test_an_abandoned_run_goes_to_someone_who_had_passed_it_and_a_late_vote_still_counts(store):
    now = [1000.0]
    desk, queue = SqlDesk(store.database, lambda: now[0]), queue_of(store, 3, reviews=1)
    abandoned = desk.hand(ANA, queue.id).new
    assert len(work_through(desk, BO, queue, "hf")) == 1
    now[0] += 299
    desk.hand(ANA, queue.id)  # her page is still open
    now[0] += 299
    assert (desk.hand(BO, queue.id).tokens, desk.hand(BO, queue.id).held_by_others) == ((), 2)
    now[0] += 2
    assert len(work_through(desk, BO, queue, "hf")) == 2
    desk.save(ANA, abandoned[0].token, Ballot(choice="tie"))
    assert desk.hand(ANA, queue.id).tokens == ()
    assert sorted(map(len, votes(store, queue).values())) == [1, 1, 2]


def test_someone_who_comes_back_finds_their_run_as_they_left_it(store, desk):
    queue, draft = queue_of(store, 5), Ballot(note="half \0 done", flaws={1: ("wrong",)})
    before = desk.hand(ANA, queue.id).new[0]
    desk.save(ANA, before.token, draft)
    desk.leave(ANA, queue.id)
    after = desk.hand(ANA, queue.id).new[0]
    assert (after.token, after.shown, after.ballot) == (before.token, before.shown, draft)
    assert votes(store, queue) == {}


def test_a_skipped_run_goes_to_others_and_does_not_come_back(store, desk):
    queue = queue_of(store, 3, reviews=1)
    assert len(work_through(desk, ANA, queue, "skip")) == 3
    assert SqlQueues(store.database).progress(LOCAL, queue.id).complete == 0
    assert len(work_through(desk, BO, queue, "hf")) == 3
    assert SqlQueues(store.database).progress(LOCAL, queue.id).complete == 3


def test_undo_walks_back_through_votes_and_keeps_what_was_written(store, desk):
    queue = queue_of(store, 3, reviews=1)
    seen = work_through(desk, ANA, queue, "hf", note="kept")
    undone = [desk.undo(ANA, queue.id) for _ in range(2)]
    assert [task.run.request.conversation.question for task in undone] == [seen[2], seen[1]]
    assert undone[0].ballot == Ballot(note="kept")
    assert (list(votes(store, queue)), desk.hand(BO, queue.id).tokens) == ([seen[0]], ())
    work_through(desk, ANA, queue, "prod")
    assert [votes(store, queue)[q][0].outcome for q in seen] == [{"hf"}, {"prod"}, {"prod"}]


def test_names_are_revealed_only_after_a_vote_which_is_then_final(store, desk):
    queue = queue_of(store, 2, reveal=True)
    skipped, voted = desk.hand(ANA, queue.id).new
    with pytest.raises(InputError, match="just voted"):
        desk.reveal(ANA, queue.id)
    desk.save(ANA, skipped.token, Ballot(choice="skip"))
    with pytest.raises(InputError, match="just voted"):
        desk.reveal(ANA, queue.id)
    desk.save(ANA, voted.token, ballot_for(voted, "hf"))
    assert desk.reveal(ANA, queue.id).token == voted.token
    with pytest.raises(InputError, match="final"):
        desk.undo(ANA, queue.id)
    with pytest.raises(InputError, match="already voted"):
        desk.save(ANA, voted.token, ballot_for(voted, "prod"))


def test_a_resent_vote_and_a_late_draft_change_nothing_and_an_impossible_vote_is_refused(store, desk):
    queue = queue_of(store, 1)
    token = desk.hand(ANA, queue.id).tokens[0]
    for bad in (
        {"choice": "best", "best": 2},
        {"choice": "best"},
        {"choice": "tie", "flaws": {5: ["wrong"]}},
    ):
        with pytest.raises(InputError):
            desk.save(ANA, token, Ballot(**bad))
    for ballot in (Ballot(choice="tie"), Ballot(choice="tie"), Ballot(note="late")):
        desk.save(ANA, token, ballot)
    assert [(vote.outcome, vote.note) for vote in votes(store, queue)["q0"]] == [("tie", "")]


def test_an_annotator_has_only_their_own_queues_and_tasks(store, desk):
    queues, hers = SqlQueues(store.database), queue_of(store, 1, name="Hers", reviewers=["ana"])
    make_queue(store, name="Anyone's")
    names = {v.name: [p.queue.name for p in queues.listed(v)] for v in (ANA, BO, person("v", "visitor"))}
    assert names == {"ana": ["Anyone's", "Hers"], "bo": ["Anyone's"], "v": []}
    token = desk.hand(ANA, hers.id).tokens[0]
    for attempt in (
        lambda: desk.hand(BO, hers.id),
        lambda: desk.task(BO, token),
        lambda: desk.task(ANA, "\0"),
    ):
        with pytest.raises(NotFoundError):
            attempt()
    queues.change(LOCAL, hers.id, SettingsEdit(name="His", reviewers=["bo"]))
    with pytest.raises(NotFoundError):
        desk.task(ANA, token)


def test_votes_are_deleted_only_by_an_admin_and_the_runs_stay(store, desk):
    queues, queue = SqlQueues(store.database), queue_of(store, 1)
    work_through(desk, ANA, queue, "hf")
    with pytest.raises(ForbiddenError):
        queues.delete(person(queue.created_by, "member"), queue.id)
    queues.delete(LOCAL, queue.id)
    assert (queues.listed(LOCAL), found(store)) == ([], ["q0"])


def test_a_run_deleted_in_someones_hands_is_explained_and_the_queue_goes_on(store, desk):
    queue = queue_of(store, 3)
    task = desk.hand(ANA, queue.id).new[0]
    SqlHistory(store.database).delete(LOCAL, task.run.id)
    with pytest.raises(NotFoundError, match="no longer in the queue"):
        desk.save(ANA, task.token, Ballot(choice="tie"))
    assert len(work_through(desk, ANA, queue, "hf")) == 2


def test_a_later_correction_waits_again_and_approving_it_keeps_who_settled_the_run(store, desk):
    queues, queue = SqlQueues(store.database), queue_of(store, 1)
    work_through(desk, ANA, queue, "prod", correction="Rubbish.")
    run = store.get(queues.votes(queue.id)[0].run_id)
    queues.decide(LOCAL, queue.id, run.id, Ruling(correction=""))
    assert questions_about(queue, queues.votes(queue.id)[0]) == []
    work_through(desk, BO, queue, "prod", correction="A cat.")
    assert questions_about(queue, queues.votes(queue.id)[0]) == ["corrected"]
    queues.decide(person("lea", "member"), queue.id, run.id, Ruling(choice="best", best=["prod"]))
    queues.decide(LOCAL, queue.id, run.id, Ruling(correction="A cat."))
    [voted] = queues.votes(queue.id)
    assert (voted.decision.by, voted.decision.correction_by, questions_about(queue, voted)) == (
        "lea",
        "local",
        [],
    )
    pairs = preference_pairs(run, voted.votes, [voted.decision])
    assert [(pair.chosen, pair.rejected) for pair in pairs] == [("A cat.", "A dog.")]


def test_the_leads_list_goes_on_where_it_was_although_its_first_runs_have_been_settled(store, desk):
    queues, queue = SqlQueues(store.database), queue_of(store, 4)
    work_through(desk, ANA, queue, "skip")
    for run in for_the_lead(queue, queues.votes(queue.id))[:2]:
        queues.decide(LOCAL, queue.id, run.run_id, Ruling(choice="tie"))
    listed = for_the_lead(queue, queues.votes(queue.id), run.run_id)
    assert [one.question for one in listed] == ["q2", "q3", "q0", "q1"]
    assert for_the_lead(queue, queues.votes(queue.id), listed[2].run_id, waits=False) == listed[3:]
