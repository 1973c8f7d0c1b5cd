import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from storage.transfer.records import Annotations, Record, parse_record
from tests.support.sentences import left_in_english, sentences_of
from tests.vlmdiff.diagnosis.conftest import diagnosed, engine, runner_of, workers  # noqa: F401
from tests.vlmdiff.diagnosis.test_causes import FAULTS
from ui.i18n import _, translated
from ui.i18n.language import speaking
from ui.i18n.words import markup
from ui.report.documents import html_report, markdown_report
from vlmdiff.diagnosis.explain.sentences import evidence
from vlmdiff.runs.privacy import private
from vlmdiff.runs.whereabouts import without_whereabouts
from vlmdiff.schema.differences import Difference
from vlmdiff.schema.run import Run
from vlmdiff.sentences import joined, say
from vlmdiff.values import STORED

ENGLISH = st.sampled_from(["nothing", "the end", " against ", "Both answers are the same.", "{at}", "{", " "])
QUOTABLE = st.lists(st.text(max_size=8) | st.sampled_from("'\"\\“”。") | ENGLISH, min_size=1).map("".join)


def chinese(text):
    with speaking("zh-CN"):
        return translated(text)


def in_chinese(run):
    return [chinese(english) for _what, english in sentences_of(run)]


@pytest.mark.parametrize("view", ["full", "plain"])
@pytest.mark.parametrize("name", FAULTS)
async def test_all_that_is_said_of_a_planted_fault_is_translated(diagnosed, engine, store, name, view):  # noqa: F811
    _cause, scene, fault, _words = FAULTS[name]
    run = await diagnosed(scene, prod=engine(fault, view=view))
    reloaded = store.get(run.id)
    said = [english for _what, english in sentences_of(reloaded)]
    assert run.findings[0].summary in said
    assert left_in_english(*said) == []
    assert in_chinese(reloaded) == in_chinese(run)


async def test_an_export_keeps_the_messages_and_the_public_json_is_english(diagnosed, engine):  # noqa: F811
    _cause, scene, fault, _words = FAULTS["BGR"]
    run = await diagnosed(scene, prod=engine(fault))
    line = json.loads(Record(run, Annotations(), {}).line())
    assert line["findings"][0]["summary"] == run.findings[0].summary
    assert in_chinese(parse_record(line).run) == in_chinese(run)
    public = Run.model_validate_json(run.model_dump_json())
    assert public == run and chinese(public.findings[0].summary) == run.findings[0].summary


async def test_what_is_hidden_does_not_show_through_a_value(diagnosed, engine):  # noqa: F811
    _cause, scene, fault, _words = FAULTS["BGR"]
    run = await diagnosed(scene, prod=engine(fault))
    error = say("Cannot connect to {url}.", url="http://gpu-7.corp:8000/v1")
    finding = run.findings[0].replace(evidence=(say("Removed: {tokens}", tokens="Zhang San"),))
    run = run.replace(results=(run.results[0], run.results[1].replace(error=error)), findings=(finding,))
    shown = without_whereabouts(run)
    assert chinese(shown.results[1].error) == "无法连接 [hidden]。"
    assert "gpu-7" not in shown.model_dump_json(context=STORED)
    kept = private(run).model_dump_json(context=STORED)
    assert "gpu-7" not in kept and "Zhang" not in kept


async def test_reports_stay_english(diagnosed, engine):  # noqa: F811
    _cause, scene, fault, _words = FAULTS["BGR"]
    run = await diagnosed(scene, prod=engine(fault))
    english = html_report(run, {}, True), markdown_report(run, False)
    with speaking("zh-CN"):
        assert (html_report(run, {}, True), markdown_report(run, False)) == english


@given(QUOTABLE)
def test_quoted_text_is_never_translated_or_altered(text):
    stopped = evidence(Difference(stage="decoding", kind="stop", candidate=text), "b", "a")
    assert repr(text) in chinese(stopped) and "stopped" not in chinese(stopped).replace(repr(text), "")
    assert text in chinese(say("It said: {why}", why=text))


def test_a_name_is_never_looked_up_and_a_space_is_kept_only_beside_latin():
    did = say(
        "{who} {did}.",
        who="noise",
        did=say("ignored {reference}", reference=joined(["model", "sampling"], " and ")),
    )
    assert chinese(joined([did, did])) == "noise 忽略了 model 和 sampling。" * 2
    assert (
        chinese(say("{who} {did}.", who=say("The reference"), did=say("mirrored the image")))
        == "基准把图片左右翻转了。"
    )


def test_plain_text_is_looked_up_whole_or_stays_as_it_is():
    assert chinese("noise") == "数值噪声"
    assert chinese("b mirrored the image.") == "b mirrored the image."
    assert chinese(say("An earlier release said {this}.", this=1)) == "An earlier release said 1."


def test_a_value_is_text_in_both_languages():
    for language, opening in (("en", "Fix to try: "), ("zh-CN", "可尝试的修复：")):
        with speaking(language):
            assert _("Fix to try: {fix}", fix="<b>{fix}") == f"{opening}<b>{{fix}}"
            assert markup("Fix to try: {fix}", fix="<b>{fix}") == f"{opening}&lt;b&gt;{{fix}}"
