import io
import tracemalloc

import pytest

from tests.support.batches import jsonl, uploaded
from tests.support.case_files import RED, read, told, zipped
from vlmdiff.batches.reading.files.text import open_text

PROMPTS = [
    ("gbk", "这是什么颜色？"),
    ("gbk", "请描述这张图片"),
    ("big5", "這是什麼顏色？"),
    ("big5", "請描述這張圖片"),
    ("shift_jis", "画像を説明してください"),
    ("euc_kr", "이것은 무엇입니까?"),
    ("cp1251", "Опишите картинку"),
    ("cp1252", "¿Qué es?"),
    ("cp1252", "It’s 5 €"),
    ("utf-16", "红色"),
    ("utf-16-le", "Décris l'image"),
    ("utf-8", "é"),
    ("utf-8", "红色 🟥"),
]


@pytest.mark.parametrize(("encoding", "prompt"), PROMPTS)
def test_a_short_case_file_gives_the_text_that_was_typed(encoding, prompt):
    assert read("c.csv", f"image,prompt\n,{prompt}\n".encode(encoding)) == [f"user: {prompt}"]
    assert read("c.jsonl", f'{{"prompt": "{prompt}"}}\n'.encode(encoding)) == [f"user: {prompt}"]


@pytest.mark.parametrize(("encoding", "prompt"), PROMPTS)
def test_text_after_megabytes_of_ascii_is_read_right(encoding, prompt):
    data = jsonl([{"id": "iVBORw0KGgo" * 200_000, "prompt": "first"}, {"prompt": prompt}]).decode()
    source = uploaded({"c.jsonl": data.encode(encoding)})
    assert [told(entry) for entry in source.entries] == ["user: first", f"user: {prompt}"]
    assert len(source.notes) == (0 if encoding.startswith("utf") else 1)


@pytest.mark.parametrize("encoding", ["gbk", "utf-8"])
@pytest.mark.parametrize("shift", ["", "a", "ab"])
def test_a_sample_may_end_inside_a_character(encoding, shift):
    prompt = "请描述这张图片里的东西" * 100
    data = f"{shift}\nprompt\n" + f"{prompt}\n" * 120
    assert read("c.csv", data.encode(encoding)) == [f"user: {prompt}"] * 120


def test_a_file_that_mixes_encodings_is_not_misread_in_silence():
    source = uploaded({"c.csv": "prompt\n两个\n".encode() + "café au lait\n".encode("cp1252")})
    assert len(list(source.entries)) == 2
    assert "is not UTF-8 and was read as" in source.notes[0]


def test_a_byte_that_the_sample_never_saw_makes_a_bad_row():
    data = ("prompt\n" + ("红" * 1000 + "\n") * 100).encode() + "café au lait\n".encode("cp1252")
    *good, bad = read("c.csv", data)
    assert good == ["user: " + "红" * 1000] * 100
    assert bad.startswith("BAD line 102") and "encoding" in bad


@pytest.mark.parametrize("line", [b"plain text\n", "红色的猫\n".encode()])
def test_opening_a_large_file_holds_little_of_it(line):
    open_text(io.BytesIO(line), "loads chardet's models", None, [])
    file = io.BytesIO(line * 3_000_000)
    tracemalloc.start()
    try:
        assert open_text(file, "c.csv", None, []).readline() == line.decode()
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_a_control_character_does_not_make_a_table_binary():
    assert read("c.csv", b"prompt\r\nHi\r\n\x1a") == ["user: Hi"]


@pytest.mark.parametrize(
    ("encoding", "name"), [("big5", "紅色"), ("shift_jis", "赤い写真"), ("cp1251", "красный"), ("utf-8", "é")]
)
def test_a_name_in_a_zip_is_read_in_the_encoding_that_it_was_written_in(encoding, name):
    placeholder = "X" * len(name.encode(encoding))
    data = zipped({"c.csv": f"image,prompt\n{name}.png,Q\n", f"{placeholder}.png": RED})
    data = data.replace(placeholder.encode() + b".png", f"{name}.png".encode(encoding))
    assert read("set.zip", data, images={}) == ["user: [red]Q"]
