import pytest

from storage.search import matching
from storage.search.history import SqlHistory
from tests.support.stored_runs import finished_run, found, keep, person
from vlmdiff.auth.viewer import LOCAL
from vlmdiff.errors import ForbiddenError, InputError, NotFoundError
from vlmdiff.runs.history import RunFilter

TEXTS = {
    "zh": "这张发票的总金额是多少？",
    "zh2": "金色的额头，发现车票",
    "ja": "この写真の東京タワーは何色ですか",
    "kyoto": "京都の東にある寺",
    "ko": "고양이가 소파에 있습니다",
    "mixed": "用iPhone拍的3个苹果",
    "en": "The Red Square, seen from a CAFÉ",
    "en2": "a square that is red; category 5",
    "ru": "Сколько КОШЕК?",
    "ar": "هذه قِطَّة صغيرة",
    "code": "ends with <|im_end|> at 100% NEAR snake_case \0 it's 🙂",
    "decoy": "im at the end, 100 snakes",
}
SEARCHES = {
    "发票": "zh",
    "金额": "zh",
    "总金额": "zh",
    "票": "zh zh2",
    "发票 金额": "zh",
    "東京": "ja",
    "京都": "kyoto",
    "東京都": "",
    "ﾀﾜｰ": "ja",
    "고양이": "ko",
    "iphone": "mixed",
    "3个苹果": "mixed",
    "iPhone拍": "mixed",
    "red square": "en en2",
    "red, square?": "en en2",
    '"red square"': "en",
    "“red  square”": "en",
    '"red square': "en en2",
    "cafe": "en",
    "ＲＥＤ": "en en2",
    "cat": "",
    "cat*": "en2",
    "кошек": "ru",
    "قطة": "ar",
    "<|im_end|>": "code",
    "100%": "code",
    "%": "code",
    "_": "code",
    "near": "code",
    "it’s": "code",
    "🙂": "code",
    "red OR 发票": "",
    "red\0": "en en2",
    "'; DROP TABLE runs --": "",
    "terms:red": "",
    "*": "",
    "\\": "",
}


def test_search_finds_words_in_any_script_and_reads_no_character_as_an_operator(store):
    names = {keep(store, text, answers={"hf": "", "prod": ""}).id: name for name, text in TEXTS.items()}
    history = SqlHistory(store.database)
    got = {
        q: " ".join(sorted(names[r.id] for r in history.page(LOCAL, RunFilter(q=q)).runs)) for q in SEARCHES
    }
    assert got == SEARCHES


def test_search_covers_earlier_turns_errors_and_the_far_end_of_a_long_answer(store):
    long = " ".join(f"word{n}" for n in range(30_000)) + " " + "x" * 5000 + " zebra crossing"
    run = keep(
        store, "q", history=[("user", "giraffe"), ("assistant", "okapi")], answers={"hf": long, "prod": None}
    )
    keep(store, "other")
    for query in ("giraffe", "okapi", '"zebra crossing"', "out of memory", run.id):
        assert found(store, q=query) == ["q"]


def test_an_answer_is_found_once_it_has_ended_and_its_old_verdict_is_not(store):
    run, _ = finished_run("q", answers={"hf": "walrus", "prod": "seal"})
    store.create(
        run.replace(state="running", verdict="inconclusive", results=finished_run("q")[0].results), {}
    )
    store.save(run, {})
    assert [found(store, q="walrus"), found(store, q="dog"), found(store, verdict="inconclusive")] == [
        ["q"],
        [],
        [],
    ]


def test_each_filter_keeps_the_runs_that_it_names(store):
    three = {"hf": "x", "prod": "x", "edge": "y"}
    causes = [("edge", "image_pixels", "proven")]
    keep(store, "a", answers=three, causes=causes, batch_id="b1", at="2026-03-01T23:30Z")
    keep(store, "b", answers={"hf": "x", "prod": "x"}, author="ana", model="big", at="2026-03-02T00:00Z")
    keep(store, "c", answers={"hf": "x", "prod": None}, batch_id="b1", at="2026-03-03T12:00Z")
    keep(store, "d", at="2026-03-02T08:00Z")
    expected = {
        "verdict=mismatch": "da",
        "verdict=identical": "b",
        "verdict=error": "c",
        "verdict=identical&backend=prod": "ba",
        "verdict=error&backend=hf": "",
        "cause=image_pixels": "a",
        "cause=image_pixels&backend=prod": "",
        "cause=image_pixels&backend=edge&batch=b1": "a",
        "cause=sampling": "",
        "engine=lmdeploy": "a",
        "backend=edge": "a",
        "model=big": "b",
        "person=ana": "b",
        "person=\0": "",
        "batch=b1": "ca",
        "batch=b1&q=memory": "c",
        "queue=\0": "",
        "from=2026-03-02": "dcb",
        "to=2026-03-01": "a",
        "from=2026-03-02&to=2026-03-02": "db",
        "from=2026-03-02T00:00+01:00&to=2026-03-02T05:00Z&engine=vllm": "ba",
        "from=2030-01-01": "",
        "verdict=&q= ": "dcba",
    }
    got = {query: "".join(found(store, **dict(p.split("=") for p in query.split("&")))) for query in expected}
    assert got == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"from": "01/02/2026"}, "2026-03-31"),
        ({"verdict": "bad"}, "mismatch"),
        ({"tags": "x"}, "unknown key"),
    ],
)
def test_a_filter_that_cannot_be_read_is_refused_with_what_to_write(given, message):
    with pytest.raises(InputError, match=message):
        RunFilter.parse(given, "The filter")


@pytest.mark.slow
@pytest.mark.parametrize("given", [{}, {"q": "page"}, {"q": "pag*", "from": "2020-01-01"}])
def test_pages_hold_each_run_once_while_new_runs_arrive_and_lead_back(store, given, monkeypatch):
    monkeypatch.setattr(matching, "_NEARBY", 30)
    for number in range(55):
        keep(store, f"page {number}")
    history, wanted = SqlHistory(store.database), RunFilter(**given)
    first = history.page(LOCAL, wanted)
    keep(store, "page late")
    second = history.page(LOCAL, wanted, before=first.older)
    third = history.page(LOCAL, wanted, before=second.older)
    shown = [run.question for page in (first, second, third) for run in page.runs]
    assert shown == [f"page {number}" for number in reversed(range(55))]
    assert (first.newer, third.older) == (None, None)
    assert history.page(LOCAL, wanted, after=third.newer) == second


def test_notes_and_tags_are_found_until_they_are_removed_and_outlast_a_diagnosis(store):
    history, run, ana = SqlHistory(store.database), keep(store, "q"), person("ana", "member")
    history.tag(ana, run.id, "回归", True)
    history.tag(ana, run.id, "回归", True)
    listed = history.add_note(ana, run.id, "上游已经修复 \0")
    store.save(run, {})
    assert (listed.tags, found(store, tag="回归"), found(store, q="修复")) == (("回归",), ["q"], ["q"])
    with pytest.raises(ForbiddenError):
        history.delete_note(person("bo", "member"), run.id, listed.notes[0].id)
    history.delete_note(ana, run.id, listed.notes[0].id)
    history.tag(ana, run.id, "回归", False)
    assert found(store, tag="回归") == found(store, q="修复") == []


def test_a_visitor_learns_nothing_of_other_peoples_runs(store):
    history, visitor = SqlHistory(store.database), person("v1", "visitor")
    theirs = keep(store, "secret two", author="v2", model="private-model", batch_id="b1")
    history.tag(LOCAL, theirs.id, "private", True)
    keep(store, "secret one", author="v1")
    assert found(store, visitor) == found(store, visitor, q="secret") == ["secret one"]
    assert found(store, visitor, person="v2") == []
    assert history.count(visitor, RunFilter())[0] == 1
    offered = [
        {k: list(history.choices(v)[k]) for k in ("model", "person", "tag", "batch")}
        for v in (visitor, LOCAL)
    ]
    assert offered == [
        {"model": ["tiny"], "person": ["v1"], "tag": [], "batch": []},
        {"model": ["private-model", "tiny"], "person": ["v1", "v2"], "tag": ["private"], "batch": ["b1"]},
    ]
    with pytest.raises(NotFoundError):
        history.add_note(visitor, theirs.id, "hello")


def test_a_visitor_neither_sees_nor_removes_the_teams_notes_and_tags(store):
    history, visitor = SqlHistory(store.database), person("v1", "visitor")
    run = keep(store, "mine", author="v1")
    history.tag(LOCAL, run.id, "spam", True)
    history.add_note(LOCAL, run.id, "Block this one.")
    (listed,) = history.page(visitor, RunFilter()).runs
    assert (listed.tags, listed.notes, history.choices(visitor)["tag"]) == ((), (), {})
    with pytest.raises(ForbiddenError):
        history.tag(visitor, run.id, "spam", False)


@pytest.mark.parametrize(
    ("query", "matches"),
    [
        *(
            (query, False)
            for query in ("block", "blo*", '"this one"', "spam", "封禁", "mine block", '"sign red"')
        ),
        *((query, True) for query in ("mine", "mi*", '"red sign"', "红色", "mine sign")),
    ],
)
def test_the_teams_notes_and_tags_do_not_change_what_a_visitor_finds(store, query, matches):
    history, visitor = SqlHistory(store.database), person("v1", "visitor")
    run = keep(store, "mine red sign 红色", author="v1")
    history.tag(LOCAL, run.id, "spam", True)
    for note in ("Block this one. 封禁", "sign red", "mine red sign 红色"):
        history.add_note(LOCAL, run.id, note)
    assert len(found(store, q=query)) == 1
    assert len(found(store, visitor, q=query)) == matches
    assert history.count(visitor, RunFilter(q=query))[0] == matches
