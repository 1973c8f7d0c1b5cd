import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlmdiff.diff.alignment import changes, prompt_spans, words
from vlmdiff.diff.boxes import find_boxes
from vlmdiff.schema.trace import Trace

ITEMS = st.lists(st.integers(-3, 3), max_size=20)


@given(ITEMS, ITEMS)
def test_the_changes_turn_one_sequence_into_the_other(reference, candidate):
    rebuilt = list(reference)
    for change in reversed(changes(reference, candidate)):
        rebuilt[change.reference] = candidate[change.candidate]
    assert rebuilt == candidate


@given(st.text())
def test_words_join_back_into_the_text(text):
    assert "".join(words(text, ["<s>", "a."])) == text


def test_image_spans_are_compared_by_place_and_length_whatever_fills_them():
    reference = Trace(prompt_token_ids=(7, 5, 5, 5, 8), image_token_ids=(5,))
    candidate = Trace(prompt_token_ids=(7, 0, 0, 0, 8), image_token_ids=(0,))
    shorter = Trace(prompt_token_ids=(7, 0, 0, 8), image_token_ids=(0,))
    keys = [[span.key for span in prompt_spans(trace)] for trace in (reference, candidate, shorter)]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    "text",
    [
        "<|box_start|>(10,20),(30,40)<|box_end|>",
        '[{"bbox_2d": [10, 20, 30, 40], "label": "cat"}]',
        "<|det|>[[10, 20, 30, 40]]<|/det|>",
        "<box>10 20 30 40</box>",
        "cat<loc_10><loc_20><loc_30><loc_40>",
        "<loc0020><loc0010><loc0040><loc0030> cat",
    ],
)
def test_a_box_is_found_in_each_models_own_spelling(text):
    assert find_boxes(text) == [(10, 20, 30, 40)]


def test_numbers_that_are_no_box_are_left_alone():
    assert find_boxes("In [1, 2] and [40, 30, 20, 10], 3,4,5,6.") == []
