import copy
import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vlmdiff.errors import InputError
from vlmdiff.redaction import scrub
from vlmdiff.schema.findings import Experiment, Progress
from vlmdiff.sentences import Sentence, from_stored, joined, listed, say, to_stored
from vlmdiff.values import STORED

SAID = say("{who} added {count:,} tokens: {how}.", who="prod", count=1200, how=say("with {text!r}", text="a"))


def test_a_sentence_is_its_english_and_lasts_through_errors_and_copies():
    assert SAID == "prod added 1,200 tokens: with 'a'."
    for same in (str(InputError(SAID)), copy.deepcopy(SAID), pickle.loads(pickle.dumps(SAID))):
        assert to_stored(same) == to_stored(SAID)
    assert listed(["a", "b", "c"]) == "a, b and c" and joined(["One.", "", None, "Two."]) == "One. Two."


@given(st.text() | st.sampled_from(["{other}", "{text}", "{0.__class__}", "\\1"]))
def test_a_value_is_never_taken_for_a_placeholder(text):
    said = say("{text} differs from {other}", text=text).format(other="hf")
    assert said == from_stored(to_stored(said)) == f"{text} differs from hf"


def test_only_a_stored_dump_has_the_message():
    progress = Progress(note=SAID)
    assert json.loads(progress.model_dump_json())["note"] == SAID
    assert type(progress.model_dump(mode="json")["note"]) is str
    again = Progress.model_validate_json(progress.model_dump_json(context=STORED))
    assert again == progress and to_stored(again.note) == to_stored(SAID)


def test_a_sentence_holds_nothing_that_its_english_does_not_show():
    assert "secret" not in str(to_stored(say("It failed.", error="secret")))
    assert "secret" not in str(to_stored(from_stored({"message": "It failed.", "values": {"a": "secret"}})))
    hidden = scrub(say("It said: {why}", why=say("no {key}", key="sk-123")), ["sk-123"])
    assert isinstance(hidden, Sentence) and hidden == "It said: no [hidden]"
    assert "sk-123" not in str(to_stored(hidden))
    split = scrub(say("{start}-{end}", start="sk", end=123), ["sk-123"])
    assert to_stored(split) == "[hidden]"


def test_a_stored_message_cannot_format_anything():
    message = "{a.__class__} {a[0]} {a:>999999999} {n:999999999d}"
    assert from_stored({"message": message, "values": {"a": "x", "n": 1}}) == "{a.__class__} {a[0]} x 1"


def nested(depth, message):
    return {"message": message, "values": {"a": nested(depth - 1, message)}} if depth else "x"


@pytest.mark.parametrize(
    "stored",
    [
        nested(40, "{a}{a}{a}"),
        nested(100, "{a}"),
        {"message": 1},
        {"message": "{a}", "values": {"a": [1]}},
        {},
    ],
)
def test_a_stored_message_that_is_malformed_or_would_grow_is_refused(stored):
    with pytest.raises(InputError, match="note: must be text"):
        Progress.parse({"note": stored}, "The run")


def test_an_experiment_that_was_stored_with_its_sentence_beside_it_opens():
    sentence = {
        "message": "Asked for {limit:,} tokens, {how}.",
        "values": {"limit": 2048, "how": {"message": "again"}},
    }
    stored = {"backend": "b", "kind": "control", "description": "Asked for 2,048 tokens, again."}
    opened = Experiment.model_validate(stored | {"sentence": sentence})
    assert opened == Experiment.model_validate(stored) and opened.description.message == sentence["message"]
