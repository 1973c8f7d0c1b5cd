"""The layouts of Qwen-VL, alpaca, VLMEvalKit and Hugging Face."""

import io
import json

import pyarrow
import pyarrow.parquet
import pytest

from tests.support.batches import uploaded
from tests.support.case_files import BLUE, EMBEDDED, IMAGES, RED, read, told, zipped
from vlmdiff.batches.cases import ReadingOptions
from vlmdiff.batches.reading.sources import from_path
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits

SELECT = "Please select the correct answer from the options above."


def turns(*texts):
    return {
        "conversations": [{"from": ("user", "assistant")[i % 2], "value": t} for i, t in enumerate(texts)]
    }


@pytest.mark.parametrize(
    ("record", "case"),
    [
        (
            turns("1: <img>img/red.png</img>\nQ", "A", "<img>img/blue.png</img>", "B"),
            "user: 1: [red]\nQ | assistant: A | user: [blue] => B",
        ),
        (
            turns('What is <img src="a.png">, or <img></img>?'),
            'user: What is <img src="a.png">, or <img></img>?',
        ),
        (
            {"instruction": "Do.", "input": "<image>Q", "output": "A", "images": ["img/red.png"]},
            "user: Do.\n[red]Q => A",
        ),
        ({"instruction": "Do.", "input": ""}, "user: Do."),
        ({"image": "img/red.png", "text": "Q"}, "user: [red]Q"),
        (
            {"question": "Q", "choices": ["x", "y"], "answer": 1},
            f"user: Question: Q\nOptions:\nA. x\nB. y\n{SELECT} => B",
        ),
        ({"question": "Q", "answer": [1, 2, 3, 4]}, "user: Q => [1, 2, 3, 4]"),
        (turns("List them.", '["a", "b"]'), 'user: List them. => ["a", "b"]'),
    ],
)
def test_a_record_is_read_as_its_owner_reads_it(record, case):
    assert read("cases.jsonl", json.dumps(record)) == [case]


def test_a_missing_image_between_tags_is_a_bad_row():
    assert "gone.png' is not among" in read("a.jsonl", json.dumps(turns("<img>gone.png</img>")))[0]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", '{"question": "Q", "answer": ["x", "it\'s"]}'),
        ("a.jsonl", '{"question": "Q", "answers": [{"answer": "x"}, {"answer": "it\'s"}, {"answer": "x"}]}'),
        ("a.tsv", "question\tanswer\nQ\t['x', \"it's\"]"),
    ],
)
def test_a_list_holds_the_accepted_answers(name, text):
    (entry,) = uploaded({name: text.encode()}).entries
    assert (entry.case.expected, entry.case.also_accepted) == ("x", ("it's",))


def test_a_multiple_choice_row_has_its_hint_its_options_and_another_rows_image():
    rows = [
        "index\tquestion\thint\tA\tB\tC\tanswer\timage",
        "9\tQ\tH\tx\ty\tz\tC\t2",
        f"2\tR\t\tx\ty\t\tA\t{EMBEDDED}",
    ]
    assert read("a.tsv", "\n".join(rows)) == [
        f"user: [red]Hint: H\nQuestion: Q\nOptions:\nA. x\nB. y\nC. z\n{SELECT} => C",
        f"user: [red]Question: R\nOptions:\nA. x\nB. y\n{SELECT} => A",
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.jsonl", '{"file_name": "a.png", "text": "Red."}'),
        ("metadata.csv", "file_name,text\na.png,Red."),
    ],
)
def test_an_imagefolders_caption_is_expected_and_never_sent(tmp_path, name, text):
    (tmp_path / "a.png").write_bytes(RED)
    (tmp_path / name).write_text(text)
    for path in (tmp_path, tmp_path / name):
        assert [*map(told, from_path(path, ReadingOptions(prompt="P"), Limits()).entries)] == [
            "user: [red]P => Red."
        ]
        assert "no prompt" in told(*from_path(path, ReadingOptions(), Limits()).entries)


def test_a_stray_json_file_is_not_the_cases():
    album = {"metadata.json": '{"title": "Shapes"}', "red.png": RED}
    assert read("a.zip", zipped(album), {}, prompt="P") == ["user: [red]P"]
    assert read("a.zip", zipped(album | {"cases.csv": "image,prompt\nred.png,Q"}), {}) == ["user: [red]Q"]


def test_parquet_rows_hold_their_images():
    images = [{"bytes": BLUE, "path": "gone.png"}, {"bytes": None, "path": "img/red.png"}, None]
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"image": images, "question": list("QRS")}), file)
    assert read("a.parquet", file.getvalue(), IMAGES) == ["user: [blue]Q", "user: [red]R", "user: S"]
    with pytest.raises(InputError, match="cut short"):
        read("a.parquet", file.getvalue()[:-20])


@pytest.mark.parametrize(
    ("columns", "cells", "accepted"),
    [
        ("choices", "\"['cat', 'dog']\",1", ("B",)),
        ("choices", "\"['cat', 'dog']\",Dog", ("B", "Dog")),
        ("choices", "\"['cat', 'dog']\",2", None),
        ("choices", "\"['1', '2']\",1", None),
        ("A,B", "cat,dog,a", ("A",)),
        ("A,B", "4,1,1", ("B", "1")),
        ("A,B", "cat,dog,1", None),
    ],
)
def test_an_answer_beside_options_becomes_its_letter_or_a_bad_row(columns, cells, accepted):
    [entry] = uploaded({"c.csv": f"question,{columns},answer\nQ,{cells}\n".encode()}).entries
    if accepted:
        assert (entry.case.expected, *entry.case.also_accepted) == accepted
    else:
        assert "not clear which option" in entry.problem
