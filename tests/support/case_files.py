"""Files of cases to read, and what came of them as plain lines."""

import base64
import hashlib
import io
import zipfile

import openpyxl

from tests.support.batches import uploaded
from tests.support.toy import picture, saved
from vlmdiff.batches.cases import BadRow

RED, BLUE = saved(picture("red")), saved(picture("blue"))
NAMES = {hashlib.sha256(RED).hexdigest(): "[red]", hashlib.sha256(BLUE).hexdigest(): "[blue]"}
IMAGES = {"img/red.png": RED, "img/blue.png": BLUE}


def told(entry):
    """A case as one line, such as `user: [red]What? => red`."""
    if isinstance(entry, BadRow):
        return f"BAD {entry.label}: {entry.problem}"
    turns = (
        f"{m.role}: " + "".join(NAMES[p.sha256] if p.type == "image" else p.text for p in m.parts)
        for m in entry.case.conversation.messages
    )
    return " | ".join(turns) + ("" if entry.case.expected is None else f" => {entry.case.expected}")


def read(name, data, images=IMAGES, **options):
    data = data.encode() if isinstance(data, str) else data
    return [told(entry) for entry in uploaded({name: data, **images}, **options).entries]


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def workbook(*rows, change=lambda sheet: None):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Cases")
    for row in rows:
        sheet.append(row)
    change(sheet)
    book.save(buffer)
    return buffer.getvalue()


def user(content):
    return {"role": "user", "content": content}


EMBEDDED = base64.b64encode(RED).decode()
OPENAI = {
    "messages": [
        user(
            [
                {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{EMBEDDED}"}},
                {"type": "text", "text": "What?"},
            ]
        )
    ]
}


TABLE = """image,prompt,system,expected
img/red.png,"这是什么，红色吗？请回答",,007
img/blue.png,"Say ""hi"",
then go",Be brief.,
"""
