import pytest

from vlmdiff.config.file import parse_config
from vlmdiff.errors import InputError
from vlmdiff.inputs.decoding import Decoding
from vlmdiff.inputs.openai_format import load_json


def refusal(function, *arguments):
    with pytest.raises(InputError) as raised:
        function(*arguments)
    return str(raised.value)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"temperature": -1}, "temperature: must be at least 0"),
        ({"top_p": "high"}, "top_p: must be a number"),
        ({"max_tokens": 1.5, "colour": 1}, "max_tokens: must be a whole number; colour: unknown key"),
        ({"stop_token_ids": 7}, "stop_token_ids: must be a list"),
        ({"json_mode": "sk-secret"}, "json_mode: must be true or false"),
        ({"json_schema": {"type": "thing"}}, "json_schema: is not a valid JSON Schema: see $.type"),
        ([], "must be a set of keys and values"),
    ],
)
def test_a_wrong_value_is_named_with_its_rule(settings, said):
    assert refusal(Decoding.parse, settings, "Settings") == f"Settings: {said}"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"a": 1\n "b": 2}', "a comma or a closing bracket is missing (line 2, column 2)"),
        ('{"a": "b}', "a quotation is not closed (line 1, column 7)"),
        ('{"a": yes}', "a value is missing, or is text without quotes (line 1, column 7)"),
        ('{"a": "C:\\x"}', "a backslash starts no known escape (line 1, column 10)"),
    ],
)
def test_a_mistake_in_json_is_named_with_its_place(text, said):
    assert refusal(load_json, text) == f"The request is not valid JSON: {said}."


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("model = small\n", "a value is missing, or is text without quotes (line 1, column 9)"),
        ('model = "a"\nmodel = "b"\n', "a key or a table is given twice (line 2, column 12)"),
        ('model = "a\n', "a quotation is not closed (line 1, column 11)"),
    ],
)
def test_a_mistake_in_toml_is_named_with_its_place(text, said):
    assert refusal(parse_config, text.encode(), "it") == f"it is not valid TOML: {said}."
