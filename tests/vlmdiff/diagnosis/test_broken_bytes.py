"""An answer whose own tokens hold half a character, which decoders show in different ways."""

import pytest

from vlmdiff.diagnosis.differences.text import _fits


@pytest.mark.parametrize(
    ("streamed", "whole", "alike"),
    [
        ("Done\n", "Done\ufffd\ufffd", True),
        ("a\n\ufffdb", "a\ufffd\ufffdb", True),
        ("你好", "你好\ufffd", True),
        ("\ufffd\ufffd\ufffd好", "你好\ufffd", False),
        ("a\n\ufffdc", "a\ufffd\ufffdb", False),
        ("Done and much more", "Done\ufffd", False),
    ],
)
def test_a_stream_may_keep_what_decoding_at_once_spoils(streamed, whole, alike):
    assert _fits(streamed, whole) is alike
