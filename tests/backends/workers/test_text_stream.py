import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.workers.text_stream import Detokenizer, TextStream
from tests.support import vocabularies


@pytest.fixture(scope="module", params=[vocabularies.byte_level, vocabularies.byte_fallback])
def tokenizer(request, tmp_path_factory):
    return request.param(tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize("skip", [True, False])
def test_the_pieces_are_the_whole_text_and_no_long_stretch_is_decoded(tokenizer, skip):
    chance, lengths = random.Random(0), []
    bits = [" a", "word", "  ", "\n", "<|box|>", "🙂", "\ufffd", vocabularies.chinese(30, 2), "é"]
    ids = tokenizer.encode("".join(chance.choices(bits, k=600))).ids

    def decode(tokens):
        lengths.append(len(tokens))
        return tokenizer.decode(tokens, skip)

    pieces = Detokenizer(decode)
    assert "".join(map(pieces.add, ids)) + pieces.flush() == tokenizer.decode(ids, skip)
    assert max(lengths) < 70


def test_half_a_character_at_the_end_comes_last_and_spoils_nothing_before_it(tokenizer):
    pieces = Detokenizer(tokenizer.decode)
    assert "".join(map(pieces.add, tokenizer.encode("a🙂🙂").ids[:-1])) == "a🙂"
    assert set(pieces.flush()) == {"\ufffd"}


@given(st.lists(st.text("ab", max_size=3)), st.lists(st.text("ab", min_size=2, max_size=4), max_size=2))
def test_the_text_ends_before_the_first_stop_string_however_it_arrives(pieces, stop):
    whole, by_piece, by_whole = "".join(pieces), TextStream(stop), TextStream(stop)
    end, first = min(((whole.find(one) + len(one), one) for one in stop if one in whole), default=(0, None))
    wanted = whole[: end - len(first)] if first else whole
    so_far = ("".join(pieces[: at + 1]) for at in range(len(pieces)))
    assert "".join(map(by_piece.extend, pieces)) + by_piece.flush() == wanted == by_piece.text
    assert "".join(map(by_whole.advance, so_far)) + by_whole.flush() == wanted
    assert by_piece.stopped_by == by_whole.stopped_by == first
