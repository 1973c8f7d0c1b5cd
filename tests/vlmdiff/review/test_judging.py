from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.stored_runs import finished_run
from vlmdiff.inputs.conversation import Conversation, Message
from vlmdiff.review.blinding import marked, shuffled
from vlmdiff.review.pairs import preference_pairs
from vlmdiff.review.queues import Queue, RunVotes
from vlmdiff.review.results import results
from vlmdiff.review.votes import Vote

NOW = datetime(2026, 1, 1, tzinfo=UTC)
QUEUE = Queue(id="0" * 16, name="Q", reviews=2, created_by="local", created_at=NOW)


def vote(pick, reviewer="ana", shown="ab"):
    """Each letter of `shown` is a column with an answer of its own."""
    choice = {"choice": "best", "best": shown.index(pick)} if len(pick) == 1 else {"choice": pick}
    return Vote(reviewer=reviewer, at=NOW, shown=[[name] for name in shown], **choice)


def summed(*runs):
    return results(QUEUE, [RunVotes("id", "q", votes) for votes in runs])


def bracketed(*texts):
    return ["".join(f"[{s.text}]" if s.differs else s.text for s in spans) for spans in marked(texts)]


def test_words_that_differ_are_marked_in_every_answer():
    assert bracketed("A red ball.", " A big blue ball.") == ["A [red] ball.", " A [big blue] ball."]
    assert bracketed("cat on a mat", "I see one cat") == ["cat [on a mat]", "[I see one] cat"]
    assert bracketed("Total: 42.50.", "Total: 425.0.")[0] == "Total: [42.50]."
    assert bracketed("यह बिल्ली है", "यह बिल्ला है")[0] == "यह [बिल्ली] है"
    assert bracketed("one cat", "one cat too", "one dog") == ["one [cat]", "one [cat too]", "one [dog]"]
    assert bracketed("这是一只猫。", "这是一只狗。") == ["这是一只[猫]。", "这是一只[狗]。"]
    assert bracketed(" Yes", "Yes") == ["[ ]Yes", "Yes"]
    long = "word " * 15_000
    assert bracketed(f"{long}cat.", f"{long}dog.")[1] == f"{long}[dog]."


@given(st.lists(st.text(), min_size=1, max_size=3))
def test_marking_never_changes_an_answer(texts):
    assert ["".join(span.text for span in spans) for spans in marked(texts)] == texts


def test_equal_answers_are_shown_once_and_failed_ones_not_at_all():
    run, _ = finished_run("q", answers={"hf": "x", "prod": "y", "edge": "x", "down": None})
    assert sorted(shuffled(run)) == [("hf", "edge"), ("prod",)]


def test_alpha_is_krippendorffs_published_value_whatever_order_each_reviewer_saw():
    # "Computing Krippendorff's Alpha-Reliability" has this table of four observers, with gaps: 0.743.
    table = ["abccbadab...", "abccbbdabe.c", ".cccbcdbbea.", "abccbddabea."]
    orders = ["abcde", "edcba", "cabed", "bdace"]
    runs = [
        [vote(row[unit], order, order) for row, order in zip(table, orders, strict=True) if row[unit] != "."]
        for unit in range(12)
    ]
    assert summed(*runs).alpha == pytest.approx(0.743, abs=0.0005)


def test_alpha_is_left_undefined_when_nobody_overlaps_or_every_vote_is_the_same():
    assert summed([vote("a"), vote("skip", "bo")], [vote("b")]).alpha is None
    assert summed([vote("a"), vote("a", "bo")], [vote("b")]).alpha is None


def test_more_votes_on_the_same_runs_do_not_narrow_the_interval():
    once = summed(*[[vote("a")]] * 8, *[[vote("b")]] * 2)
    thrice = summed(*[[vote("a")] * 3] * 8, *[[vote("b"), vote("a"), vote("b")]] * 2, [vote("tie")])
    for each in (once, thrice):  # Wilson's interval for 8 of 10
        assert each.win_rates[0].interval == pytest.approx((0.4902, 0.9433), abs=0.0001)


def test_an_answer_with_no_rival_wins_nothing():
    alone = summed([vote("a", shown="a")])
    assert (alone.endings, alone.win_rates[0].decided) == ({"accepted": 1}, 0)


def test_answers_to_different_histories_make_no_preference_pair():
    run, _ = finished_run("q", answers={"a": "x", "b": "y"})
    assert len(list(preference_pairs(run, [vote("a")]))) == 1
    earlier = Message(role="assistant", content="1", by_column={"a": "1", "b": "2"})
    apart = Conversation(messages=(earlier, *run.request.conversation.messages))
    assert not list(
        preference_pairs(run.replace(request=run.request.replace(conversation=apart)), [vote("a")])
    )
