import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.stored_runs import finished_run
from vlmdiff.review.corrections import changes_of
from vlmdiff.review.votes import Vote


def changes(correction, started_from=None, **answers):
    run, _ = finished_run("Q", answers=answers)
    cast = {"reviewer": "ana", "at": run.created_at, "shown": [[name] for name in answers]}
    return changes_of(run, Vote(choice="all_bad", correction=correction, started_from=started_from, **cast))


@pytest.mark.parametrize(
    ("answer", "correction", "edits"),
    [
        ("It costs 12.50 today.", "It costs 12.80 today.", [("12.50", "12.80")]),
        ("A big red cat.", "A small blue cat.", [("big red", "small blue")]),
        ("总金额是十二元", "总金额是十三元", [("二", "三")]),
        ("One\r\nTwo", "One\nTwo!", [("", "!")]),
        ("a " * 20_000 + "b", "a " * 20_000 + "c", [("b", "c")]),
    ],
    ids=range(5),
)
def test_only_the_changed_words_are_marked(answer, correction, edits):
    stretches = filter(None, changes(correction, hf=answer).stretches)
    assert [(one.before, one.after) for one in stretches if one.before != one.after] == edits


def test_a_correction_is_compared_with_the_answer_that_it_copied_or_else_the_nearest():
    answers = {"hf": "A red cat.", "prod": "Two dogs."}
    assert changes("A red fox.", 1, **answers).columns == ("prod",)
    assert changes("Three dogs.", **answers).columns == ("prod",)


@given(st.text("ab \n猫", min_size=1, max_size=40), st.text("ab \n猫", max_size=40))
def test_a_short_diff_spells_both_texts(answer, correction):
    stretches = changes(correction, hf=answer).stretches
    assert "".join(one.before for one in stretches) == answer
    assert "".join(one.after for one in stretches) == correction
