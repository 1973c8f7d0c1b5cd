import pkgutil
import re
from typing import get_args

import pytest

from backends.registry import ENGINES
from tests.support.marked_strings import constants, marked
from tests.support.sentences import left_in_english
from ui.i18n import catalogue
from vlmdiff.batches.batch import BatchState
from vlmdiff.batches.results import Outcome
from vlmdiff.batches.scoring import Rule
from vlmdiff.diagnosis.explain.remedies import in_words
from vlmdiff.schema.findings import Cause, Status, Verdict, Where
from vlmdiff.schema.run import ResultStatus, RunState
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


def test_the_catalogue_has_exactly_the_marked_strings_and_knows_their_files():
    """`python -m tests.support.marked_strings` updates it."""
    listed = {e.id: {path for path, _ in e.locations} for e in ENTRIES if e.locations}
    assert listed == marked()
    assert [entry.id for entry in ENTRIES if entry.fuzzy or not entry.string] == []


def test_a_translation_has_the_placeholders_and_the_html_of_its_english():
    def form(text):
        return set(PLACEHOLDER.findall(text)), sorted(re.findall(r'<[^>]*>|"', text))

    assert [entry.id for entry in ENTRIES if form(entry.id) != form(entry.string)] == []


@pytest.mark.parametrize("english", HEDGES)
def test_a_hedge_is_kept(english):
    hedged = [e for e in ENTRIES if re.search(english, e.id, re.IGNORECASE)]
    assert hedged
    assert [entry.id for entry in hedged if not re.search(HEDGES[english], entry.string)] == []


def test_an_entry_that_is_not_marked_is_a_constant_of_the_source():
    plain = constants()
    assert [e.id for e in ENTRIES if e.context or not (e.locations or e.id in plain)] == []


@pytest.mark.parametrize(
    "kind", [Verdict, Cause, Where, Status, ResultStatus, RunState, BatchState, Outcome, Rule]
)
def test_each_word_that_a_page_looks_up_is_there(kind):
    assert [word for word in get_args(kind) if word not in catalogue.chinese()] == []


@pytest.mark.parametrize("spec", ENGINES.values(), ids=ENGINES)
def test_an_engines_fixes_and_caveats_are_translated(spec):
    said = []
    classes = map(pkgutil.resolve_name, filter(None, (spec.backend, spec.attached_backend)))
    for able in (one.capabilities for one in classes if hasattr(one, "capabilities")):
        said += [
            in_words([fix]) for fixes in (able.fixes, *able.model_fixes.values()) for fix in fixes.values()
        ]
        said += [*able.evidence.values(), *(support.note for support in able.settings.values())]
    assert left_in_english(*said) == []


def test_no_translation_has_an_english_sentence_in_it_or_lacks_its_own_full_stop():
    def is_wrong(entry):
        ends_as_english = entry.id.endswith(".") and re.search(r"[\u4e00-\u9fff}]\.$", entry.string)
        return ends_as_english or re.search(r"\. [A-Z][a-z]+ [a-z]", entry.string)

    assert [entry.id for entry in ENTRIES if is_wrong(entry)] == []
