from vlmdiff.auth.accounts import is_named


def test_a_queue_finds_its_annotator_however_the_name_was_typed():
    assert all(is_named(name, typed) for name, typed in [("bo", "Bo "), ("hf:Bo", "bo"), ("hf:bo", "hf:bo")])
    assert not is_named("bob", "bo")
