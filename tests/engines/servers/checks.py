"""What holds for every server. Each test module has a `server` fixture, and a subclass that names it."""

import json

import pytest

from backends.registry import ENGINES
from tests.support.toy import picture, saved
from vlmdiff.schema.trace import EVIDENCE

RED, BLUE = saved(picture(side=56)), saved(picture("blue", "circle", "bottom right", side=56))
"""At the size that the model takes, so that no server's own resize has a part."""
TEXT, DESCRIBE, LOCATE = ("What colour is it?",), (RED, "Describe the image."), (RED, "Locate the shape.")
BETWEEN_TEXTS = ("Look:", RED, "and", BLUE, "Describe the image.")
PHOTO = (saved(picture(side=448).resize((640, 300)), "JPEG"), "Describe the image.")
DECOMPOSED_ACCENTS = (RED, "Describe the image. cafe\u0301 e\u0301e\u0301")
PLANTED = "Be brief."
OWN_SYSTEM = {"system": "You are a helpful assistant."}
"""It takes the place of a planted default, so that one server can answer clean requests too."""


def kinds(findings):
    return [(finding.differences[0].kind, finding.status) for finding in findings]


def token_id(toy, spelling):
    return json.loads((toy / "tokenizer.json").read_text("utf-8"))["model"]["vocab"][spelling]


def assert_planted_system_is_proven(result, findings, flag):
    assert result.prompt.startswith(f"<|im_start|>system\n{PLANTED}<|im_end|>\n<|im_start|>user\n")
    assert result.seen("prompt") or result.seen("prompt_token_ids")
    assert kinds(findings) == [("added_system", "proven")]
    assert flag in findings[0].fix


class EveryServer:
    engine: str
    habits = ()
    """The findings that it gets for a clean request with an image."""

    async def test_it_is_recognised_and_explains_all_that_it_does_not_show(self, diagnosed, server):
        result, findings = await diagnosed(server, *TEXT, **OWN_SYSTEM)
        assert (result.engine.engine, result.verdict) == (self.engine, "identical")
        assert (findings, result.notes) == ([], ())
        declared = ENGINES[self.engine].capabilities.evidence
        for piece in EVIDENCE:
            assert result.seen(piece) or declared.get(piece) != "", piece
            assert piece in declared or not result.seen(piece), piece
            assert result.source(piece) != "unavailable" or result.withheld[piece], piece

    @pytest.mark.parametrize("parts", [DESCRIBE, BETWEEN_TEXTS], ids=["image", "between texts"])
    async def test_a_clean_request_is_found_clean(self, diagnosed, server, parts):
        result, findings = await diagnosed(server, *parts, **OWN_SYSTEM)
        assert kinds(findings) == [*self.habits]
        assert result.verdict in (("mismatch",) if self.habits else ("identical", "noise"))

    @pytest.mark.parametrize("parts", [PHOTO, DECOMPOSED_ACCENTS, LOCATE], ids=["photo", "accents", "box"])
    async def test_its_own_resize_tokenizer_and_text_are_not_blamed_on_the_model(
        self, diagnosed, server, parts
    ):
        result, findings = await diagnosed(server, *parts, **OWN_SYSTEM)
        assert "model" not in [finding.cause for finding in findings]
        assert findings or result.verdict != "mismatch"

    async def test_a_stop_token_is_obeyed_or_reported(self, diagnosed, server, toy):
        stop = (token_id(toy, "Ġsquare"),)
        result, findings = await diagnosed(server, *DESCRIBE, stop_token_ids=stop, system="")
        lacks = result.support["stop_token_ids"].how == "unsupported"
        assert ("square" in result.text) == lacks
        assert ("unsupported_setting" in dict(kinds(findings))) == lacks
