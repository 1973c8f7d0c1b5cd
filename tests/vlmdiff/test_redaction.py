from vlmdiff.redaction import scrub, secrets_of


def test_whatever_a_stored_config_hides_is_scrubbed_from_an_error_too():
    secrets = secrets_of(
        {"DB_PASS": "hunter2hunter2"}, {"client": {"api_key": "sk-12345678"}, "tp": "eight888"}
    )
    assert scrub("hunter2hunter2 sk-12345678 eight888", secrets) == "[hidden] [hidden] eight888"
