import re
from string import Formatter

import pytest

from tests.support.marked_strings import marked
from ui.i18n import catalogue
from vlmdiff.sentences import PLACEHOLDER

ENTRIES = [entry for entry in catalogue.entries() if entry.id]
HEDGES = {
    r"(?<!visitors )(?<!visitor )(?<!key )\b(may|might|perhaps|probably)\b": "可能|未必",
    r"\bcould (have|look|name|hold)\b": "可能",
    r"\bsuspected\b": "疑似",
    r"\bnot proven\b": "未证实",
    r"\bis unknown\b": "尚不清楚",
    r"\b(inconclusive|not settled?|settles nothing)\b": "无法.*判定",
    r"\bunconfirmed\b": "未确认",
    r"\bnot (observed|seen)\b": "未观测到",
    r"\bis explained if\b": "如果",
}


def holes(text):
    return sorted((name, spec) for _, name, spec, _ in Formatter().parse(text) if name is not None)


def test_the_catalogue_has_exactly_the_marked_strings_and_knows_their_files():
    """`python -m tests.support.marked_strings` updates it."""
    listed = {e.id: {path for path, _ in e.locations} for e in ENTRIES if e.locations}
    assert listed == marked()
    assert [entry.id for entry in ENTRIES if entry.fuzzy or not entry.string] == []


def test_a_translation_has_the_placeholders_and_the_html_of_its_english():
    def form(text, is_pattern):
        if is_pattern:
            return {name for name, _ in holes(text)}
        return set(PLACEHOLDER.findall(text)), sorted(re.findall(r'<[^>]*>|"', text))

    assert [e.id for e in ENTRIES if form(e.id, e.context) != form(e.string, e.context)] == []


def test_every_hole_of_a_pattern_is_of_a_known_kind():
    known = {"", "number", "text", "prose", *(entry.context for entry in ENTRIES)}
    assert [e.id for e in ENTRIES if e.context and {kind for _, kind in holes(e.id)} - known] == []


@pytest.mark.parametrize("english", HEDGES)
def test_a_hedge_is_kept(english):
    hedged = [e for e in ENTRIES if re.search(english, e.id, re.IGNORECASE)]
    assert hedged
    assert [entry.id for entry in hedged if not re.search(HEDGES[english], entry.string)] == []
