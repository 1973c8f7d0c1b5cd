"""What each adapter says about itself is complete, and docs/engines.md repeats it."""

from typing import get_args

import pytest

from tests.backends.support_table import ADAPTERS, DOCS, with_current_tables
from vlmdiff.diagnosis.experiments.model.mechanisms_known import KNOWN
from vlmdiff.inputs.decoding import EXTRAS, SETTINGS
from vlmdiff.schema.findings import Cause


@pytest.mark.parametrize("name", ADAPTERS)
def test_every_setting_is_declared_and_any_caveat_explained(name):
    settings = ADAPTERS[name].capabilities.settings
    assert settings.keys() - set(EXTRAS) == {*SETTINGS, "chat_template", "processor", "ignore_eos"}
    assert all(support.note for support in settings.values() if support.how != "applied")


@pytest.mark.parametrize("name", [name for name in ADAPTERS if name != "transformers"])
def test_every_cause_has_a_fix_in_the_engines_own_terms(name):
    fixes = ADAPTERS[name].capabilities.fixes
    assert {*fixes, "video"} - {one.name for one in KNOWN} == set(
        get_args(Cause)
    )  # not every engine takes a video
    assert "[7]" in fixes["stop_tokens"].format(value=[7])


def test_the_tables_in_the_docs_are_current():
    text = DOCS.read_text("utf-8")
    assert text == with_current_tables(text), "Run: python -m tests.backends.support_table"
