import pytest

from backends.workers.idle import pauses
from backends.workers.server import Refused


def test_a_recording_gives_up_after_a_minute_and_says_why():
    waited = []
    with pytest.raises(Refused, match="never idle"):
        waited.extend(pauses())
    assert sum(waited) == pytest.approx(60)
