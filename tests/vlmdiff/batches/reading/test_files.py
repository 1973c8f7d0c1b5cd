import zipfile

import pytest

from tests.support.batches import jsonl
from tests.support.case_files import BLUE, RED, read, told, workbook, zipped
from vlmdiff.batches.cases import ReadingOptions
from vlmdiff.batches.reading.sources import from_path
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("c.csv", b"a,b\n1,2\n", "no header row"),
        ("c.csv", b"prompt,Prompt\n1,2\n", "2 prompt columns"),
        ("c.xls", b"\xd0\xcf\x11\xe0" + bytes(99), "old or password-protected"),
        ("c.xlsx", workbook(["prompt"])[:900], "cut short"),
        ("c.xlsx", zipped({"word/document.xml": "<a/>"}), "not a workbook"),
        ("notes.docx", b"", "Give a prompt"),
    ],
    ids=range(6),
)
def test_an_unusable_file_is_refused_with_the_cause(name, data, cause):
    with pytest.raises(InputError, match=cause):
        read(name, data)


@pytest.mark.parametrize("at", range(4))
def test_a_workbook_with_a_damaged_start_is_not_read_as_text(at):
    data = bytearray(workbook(["prompt"], ["Q"]))
    data[at] = 1
    assert read("c.xlsx", bytes(data)) == ["user: Q"]


def test_a_csv_that_is_named_as_a_workbook_is_read():
    assert read("c.xlsx", "prompt\nQ\n") == ["user: Q"]


def test_images_alone_each_get_the_prompt_in_natural_order():
    files = {"10.png": BLUE, "2.png": RED, "3.png": b"no", "__MACOSX/._2.png": b"x", ".DS_Store": b"x"}
    red, bad, blue = read("all.zip", zipped(files), images={}, prompt="Q")
    assert (red, blue) == ("user: [red]Q", "user: [blue]Q")
    assert bad.startswith("BAD 3.png") and "not an image" in bad


def test_a_zip_made_on_chinese_windows_keeps_its_names():
    data = zipped({"set/c.csv": "image,prompt\n红色.png,Q\n", "set/ABCD.png": RED})
    assert read("set.zip", data.replace(b"ABCD", "红色".encode("gbk")), images={}) == ["user: [red]Q"]


def test_a_path_never_takes_a_namesake_from_another_folder():
    table = "image,prompt\ncats/1.png,Q\ndogs/1.png,Q\n"
    assert "not among the files" in read("c.csv", table, {"cats/1.png": RED})[1]
    assert "would both be" in read("c.csv", table, {"1.png": RED})[1]
    assert "could be" in read("c.csv", "image,prompt\n1.png,Q", {"a/1.png": RED, "b/1.png": BLUE})[0]


def test_an_upload_never_reads_the_servers_disk(tmp_path, monkeypatch):
    (tmp_path / "here.png").write_bytes(RED)
    monkeypatch.chdir(tmp_path)
    paths = [
        tmp_path / "here.png",
        "here.png",
        f"../{tmp_path.name}/here.png",
        (tmp_path / "here.png").as_uri(),
    ]
    found = read("c.jsonl", jsonl({"image": str(path), "prompt": "Q"} for path in paths))
    assert len(found) == 4 and all("not among the files" in line for line in found)


def link():
    member = zipfile.ZipInfo("link.png")
    member.external_attr = 0o120777 << 16
    return member


@pytest.mark.parametrize(
    ("archive", "limits", "cause"),
    [
        (lambda: zipped({"../out.png": RED}), {}, "outside"),
        (lambda: zipped({"a\\..\\..\\out.png": RED}), {}, "outside"),
        (lambda: zipped({"/out.png": RED}), {}, "outside"),
        (lambda: zipped({"C:\\out.png": RED}), {}, "outside"),
        (lambda: zipped({link(): "elsewhere"}), {}, "is a link"),
        (lambda: zipped({"a.png": RED}, zipfile.ZIP_BZIP2), {}, "Deflate"),
        (lambda: zipped({"a.png": bytes(2_000_000)}), {"archive_megabytes": 1}, "limits.archive_megabytes"),
        (lambda: zipped({"a.png": bytes(51_000_000)}), {}, "limits.archive_ratio"),
        (lambda: zipped({"a.png": RED, "b.png": RED}), {"upload_files": 1}, "limits.upload_files"),
    ],
)
def test_an_archive_that_escapes_or_swells_is_refused(archive, limits, cause):
    with pytest.raises(InputError, match=cause):
        read("a.zip", archive(), images={}, prompt="Q", limits=Limits(**limits))


def test_on_disk_paths_start_at_the_cases_file_in_any_systems_spelling(tmp_path):
    (tmp_path / "img").mkdir()
    (tmp_path / "img" / "red.png").write_bytes(RED)
    (tmp_path / "metadata.json").write_text("{}")
    paths = [
        "img/red.png",
        "IMG\\Red.png",
        "D:\\work\\img\\red.png",
        tmp_path / "img/red.png",
        "other/red.png",
    ]
    (tmp_path / "c.csv").write_text("image,prompt\n" + "".join(f"{path},Q\n" for path in paths))
    *good, bad = map(told, from_path(tmp_path / "c.csv", ReadingOptions(), Limits()).entries)
    assert good == ["user: [red]Q"] * 4 and bad.startswith("BAD line 6: There is no image")
    assert [*map(told, from_path(tmp_path, ReadingOptions(prompt="P"), Limits()).entries)] == ["user: [red]P"]
