import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.sentences import sentences_of
from tests.vlmdiff.diagnosis.conftest import diagnosed, engine, runner_of, workers  # noqa: F401
from tests.vlmdiff.diagnosis.test_causes import FAULTS
from ui.i18n import _, catalogue, patterns, translated
from ui.i18n.language import speaking
from ui.i18n.words import markup
from ui.report.documents import html_report, markdown_report
from vlmdiff.schema.findings import Experiment
from vlmdiff.sentences import say
from vlmdiff.values import STORED

ENGLISH = st.sampled_from(["nothing", "the end", " against ", ". Both answers are the same. ", "{at}", "{"])
QUOTABLE = st.lists(st.text(max_size=8) | st.sampled_from("'\"\\“”") | ENGLISH, min_size=1).map("".join)


@pytest.fixture
def chinese():
    return speaking("zh-CN")(translated)


@pytest.mark.parametrize("view", ["full", "plain"])
@pytest.mark.parametrize("name", FAULTS)
async def test_all_that_is_said_of_a_planted_fault_is_translated(diagnosed, engine, name, view):  # noqa: F811
    _cause, scene, fault, _words = FAULTS[name]
    run = await diagnosed(scene, prod=engine(fault, view=view))
    said = [english for _what, english in sentences_of(run)]
    assert run.findings[0].summary in said
    assert [english for english in said if catalogue.patterns().translate(english) is None] == []
    with speaking("zh-CN"):
        shown = [translated(experiment.description) for experiment in run.experiments]
    assert [text for text in shown if re.search(r"(\b[a-z]+ ){3}", text.replace(" prod ", ""))] == []


def test_an_experiment_is_translated_by_its_message_and_its_values_stay_text():
    said = say(
        "Asked again, {how}: this failed.", how=say("with images of at most {side} pixels", side="{x}")
    )
    new = Experiment(backend="b", kind="control", description=said)
    stored = Experiment.model_validate_json(new.model_dump_json(context=STORED))
    assert translated(stored.description) == "Asked again, with images of at most {x} pixels: this failed."
    with speaking("zh-CN"):
        assert translated(stored.description) == "重新请求（把图片缩小到不超过 {x} 像素）：失败。"


async def test_reports_stay_english(diagnosed, engine):  # noqa: F811
    _cause, scene, fault, _words = FAULTS["BGR"]
    run = await diagnosed(scene, prod=engine(fault))
    english = html_report(run, {}, True), markdown_report(run, False)
    with speaking("zh-CN"):
        assert (html_report(run, {}, True), markdown_report(run, False)) == english


@given(QUOTABLE, QUOTABLE)
def test_quoted_text_is_never_translated_or_altered(actual, expected):
    with speaking("zh-CN"):
        shown = translated(f"b diverges from a at token 3: {actual!r} against {expected!r}.")
    assert shown == f"b 在第 3 个 token 处与 a 出现分歧：前者为 {actual!r}，后者为 {expected!r}。"


@pytest.mark.parametrize(
    ("english", "shown"),
    [
        ("line 4", "第 4 行"),
        ("row 12", "第 12 行"),
        ("noise ignored model and sampling.", "noise 忽略了 model 和 sampling。"),
        (
            "The server refused the request: Log in first. Try again.",
            "服务端拒绝了请求：Log in first. Try again.",
        ),
        (
            "The answer is explained if demo mirrored the image.",
            "如果 demo 把图片左右翻转了，就能解释这个回答。",
        ),
        (
            "a: model (head) suspected; b: tokenizer proven.",
            "a：疑似模型（输出头）问题；b：已证实分词器问题。",
        ),
    ],
)
def test_names_and_a_servers_own_words_stay_as_they_are(chinese, english, shown):
    assert chinese(english) == shown
    assert translated(english) == english


@pytest.mark.parametrize(
    "english",
    [
        "b mirrored the image. That is only a guess.",
        "b mirrored the image, or so it seems.",
        "Perhaps b mirrored the image.",
        "b ignored top_k, if its log is to be believed.",
        "Failed to connect",
    ],
)
def test_a_text_with_anything_unknown_stays_english_as_a_whole(chinese, english):
    assert chinese(english) == english


@pytest.mark.parametrize(
    "piece", ["a and ", "a: ", "a, b or ", "'", "\\'", "“", "The same answer. ", "x (1) "]
)
def test_the_work_is_bounded_whatever_the_text(chinese, monkeypatch, piece):
    calls, phrase = [], patterns._Reading.phrase
    monkeypatch.setattr(patterns._Reading, "phrase", lambda *given: calls.append(1) or phrase(*given))
    for length in (patterns.LONGEST - 100, 10**6):
        text = f"b ignored {piece * (length // len(piece))} and so on and on."
        assert chinese(text) == text
    assert len(calls) < patterns.MOST_STEPS + patterns.LONGEST


def test_a_value_is_text_in_both_languages():
    for language, opening in (("en", "Fix: "), ("zh-CN", "修复：")):
        with speaking(language):
            assert _("Fix: {fix}", fix="<b>{fix}") == f"{opening}<b>{{fix}}"
            assert markup("Fix: {fix}", fix="<b>{fix}") == f"{opening}&lt;b&gt;{{fix}}"
