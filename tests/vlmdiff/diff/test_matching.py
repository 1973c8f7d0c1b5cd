import random
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlmdiff.diff import matching
from vlmdiff.diff.alignment import changes

ITEMS = st.lists(st.integers(0, 2), max_size=80)


def sizes(reference, candidate):
    return [(len(reference[c.reference]), len(candidate[c.candidate])) for c in changes(reference, candidate)]


@given(ITEMS, ITEMS, ITEMS)
def test_anchors_and_windows_still_turn_one_sequence_into_the_other(one, shared, other):
    reference, candidate = [*one, *shared, 7], [*shared, *other, *one]
    with patch.object(matching, "_WINDOW", 6):
        found = changes(reference, candidate)
    for change in reversed(found):
        reference[change.reference] = candidate[change.candidate]
    assert reference == candidate


def test_edits_far_apart_in_a_long_text_stay_apart_even_around_a_large_cut():
    text = random.Random(0).choices(range(5000), k=100_000)
    edited = [*text[:10], -1, *text[10:30_000], *text[60_000:99_000], -2, *text[99_001:]]
    assert sizes(text, edited) == [(0, 1), (30_000, 0), (1, 1)]


@pytest.mark.parametrize("period", [3, 997])
def test_a_text_that_repeats_itself_has_no_anchors_and_is_still_aligned(period):
    text = [at % period for at in range(40_000)]
    edited = [*text[:10], -1, *text[10:21_000], -2, *text[21_000:39_000], -3, *text[39_000:]]
    assert sizes(text, edited) == [(0, 1)] * 3


def test_long_texts_that_share_nothing_are_one_change():
    assert sizes(range(30_000), range(30_000, 50_000)) == [(30_000, 20_000)]
