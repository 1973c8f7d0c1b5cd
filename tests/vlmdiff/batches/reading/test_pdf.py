import base64
import io

import pytest
from PIL import Image

from tests.support.batches import jsonl, uploaded
from vlmdiff.inputs.images import open_image
from vlmdiff.inputs.limits import Limits

COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]


def pdf():
    first, *others = (Image.new("RGB", (72, 144), colour) for colour in COLOURS)
    first.save(file := io.BytesIO(), "PDF", save_all=True, append_images=others, resolution=72)
    return file.getvalue()


def pages(entry):
    """Each page's number, by its colour."""
    images = [open_image(entry.blobs[image.sha256]) for image in entry.case.conversation.images()]
    assert {image.size for image in images} == {(144, 288)}
    return [1 + (pixel := image.getpixel((70, 70))).index(max(pixel)) for image in images]


@pytest.mark.parametrize(
    ("cell", "wanted"),
    [
        ("a.PDF", [1, 2, 3]),
        ("a.PDF#page=2", [2]),
        ("a.PDF#page=3; a.PDF#page=1", [3, 1]),
        (base64.b64encode(pdf()).decode(), [1, 2, 3]),
    ],
    ids=["whole", "one page", "two pages", "embedded"],
)
def test_a_pdf_in_a_case_stands_for_its_pages(cell, wanted):
    [entry] = uploaded({"c.csv": f"image,prompt\n{cell},Read it.\n".encode(), "a.PDF": pdf()}).entries
    assert pages(entry) == wanted


def test_pdfs_alone_give_a_case_for_each_page_and_a_damaged_one_a_bad_row():
    *good, bad = uploaded({"a.pdf": pdf(), "b.pdf": b"%PDF-1.7 and no more"}, prompt="Read it.").entries
    assert [(entry.case.label, pages(entry)) for entry in good] == [
        (f"a.pdf#page={n}", [n]) for n in (1, 2, 3)
    ]
    assert bad == ("b.pdf", "b.pdf is damaged, has a password, or is not a PDF.")


@pytest.mark.parametrize(
    ("image", "limits", "problem"),
    [
        ("a.pdf#page=4", {}, "has no page 4. It has 3."),
        ("a.pdf", {"images": 2}, "has 3 pages; the limit is 2"),
        ("a.pdf", {"image_megapixels": 0.01}, "limits.image_megapixels"),
    ],
)
def test_a_page_that_is_missing_or_past_a_limit_is_a_bad_row(image, limits, problem):
    [bad] = uploaded(
        {"c.jsonl": jsonl([{"image": image, "prompt": "Q"}]), "a.pdf": pdf()}, Limits(**limits)
    ).entries
    assert problem in bad.problem
