import base64
import json
from urllib.parse import quote

import pytest

from tests.support.requests import ask
from tests.support.toy import picture, saved
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.openai_format import load_json, parse_body, write_body

PNG = saved(picture())
HELLO = [{"role": "user", "content": "你好"}]


def showing(url):
    return {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_a_request_file_reads_in_any_unicode_encoding(encoding):
    data = json.dumps({"messages": HELLO}, ensure_ascii=False).encode(encoding)
    assert parse_body(load_json(data), Limits()).conversation.question == "你好"


@pytest.mark.parametrize(
    "payload",
    [
        base64.b64encode(PNG).decode(),
        base64.encodebytes(PNG).decode(),
        base64.urlsafe_b64encode(PNG).decode().rstrip("="),
        quote(base64.b64encode(PNG), safe=""),
    ],
    ids=["plain", "wrapped", "url-safe", "quoted"],
)
def test_an_embedded_image_keeps_its_bytes_whatever_type_it_claims(payload):
    body = parse_body(showing(f"data:image/jpeg;base64,{payload}"), Limits())
    assert list(body.blobs.values()) == [PNG]
    assert next(body.conversation.images()).mime == "image/png"


def test_other_spellings_of_settings_are_understood_and_unused_fields_are_named():
    given = {
        "max_completion_tokens": 9,
        "stop": "END",
        "top_p": None,
        "best_of": 2,
        "extra_body": {"top_k": -1},
    }
    body = parse_body({"messages": HELLO, "response_format": {"type": "json_object"}} | given, Limits())
    assert body.decoding.model_dump(exclude_defaults=True) == {
        "max_tokens": 9,
        "stop": ("END",),
        "json_mode": True,
    }
    assert body.notes == ("Fields of the request that are not sent on: best_of.",)


def test_a_written_body_reads_back_as_it_was():
    history = [("user", " a "), ("assistant", ["b"])]
    request, blobs = ask("Before", PNG, "after\n", system="", history=history, json_schema={"type": "object"})
    written = json.dumps(write_body(request.conversation, request.decoding, blobs, "m"))
    body = parse_body(load_json(written), Limits())
    assert (body.conversation, body.decoding, body.blobs) == (request.conversation, request.decoding, blobs)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"messages": [\n}', "line 2, column 1"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", '"messages" list'),
        ('{"messages": []}', "no user message"),
        ('{"messages": [{"role": "robot", "content": ""}]}', r"messages\[0\].*role"),
        ('{"messages": [{"role": "user", "content": "\\ud83d"}]}', "surrogate"),
        (json.dumps({"messages": HELLO, "temperature": -1}), "temperature"),
        (json.dumps(showing("https://example.com/a.png")), "never fetches"),
        (json.dumps(showing("photo.png")), "never fetches"),
        (json.dumps(showing("data:image/png;base64,@@")), "base64"),
        (json.dumps(showing("data:image/png;base64,AAAA")), "not an image"),
    ],
    ids=range(11),
)
def test_a_bad_request_is_refused_with_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_body(load_json(text), Limits())
