"""A PDF stands for its pages, as images."""

import base64
import binascii
import re
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from vlmdiff.batches.reading.layout.cells import Record
from vlmdiff.errors import InputError
from vlmdiff.inputs.images import encode
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.openai_format import ImageFinder, is_data_url
from vlmdiff.sentences import say

DOTS_PER_INCH = 144
_SCALE = DOTS_PER_INCH / 72
_NAMED = re.compile(r"(.*\.pdf)(?:#page=(\d{1,9}))?\s*", re.IGNORECASE | re.DOTALL)
_EMBEDDED = re.compile(r"data:[^,]{0,100},(?=JVBER)", re.IGNORECASE)
_ONE_THREAD = threading.Lock()
"""PDFium takes no two calls at once, even on two documents."""


@contextmanager
def _opened(data: bytes, name: str) -> Iterator[Any]:
    import pypdfium2  # slow to import

    try:
        with _ONE_THREAD, closing(pypdfium2.PdfDocument(data)) as document:
            document.init_forms()  # or a filled form is drawn empty
            yield document
    except pypdfium2.PdfiumError:
        raise InputError(say("{name} is damaged, has a password, or is not a PDF.", name=name)) from None


def page_count(data: bytes, name: str) -> int:
    with _opened(data, name) as document:
        return len(document)


def _page(data: bytes, name: str, number: int, limits: Limits) -> bytes:
    with _opened(data, name) as document:
        if not 1 <= number <= len(document):
            raise InputError(
                say(
                    "{name} has no page {number}. It has {count}.",
                    name=name,
                    number=number,
                    count=len(document),
                )
            )
        page = document[number - 1]
        width, height = page.get_size()
        limits.enforce("image_megapixels", width * height * _SCALE**2 / 1e6, name, say("megapixels"))
        image = page.render(scale=_SCALE).to_pil().convert("RGB")
    return encode(image, "PNG", compress_level=3)


class Pages:
    """For one case. `expand` names each page of a request's PDFs, and `find` is then its ImageFinder."""

    def __init__(self, find_file: ImageFinder, limits: Limits) -> None:
        self._find_file, self._limits = find_file, limits
        self._pages: dict[str, tuple[bytes, str, int]] = {}

    @property
    def notes(self) -> tuple[str, ...]:
        return (
            say(
                "The pages of a PDF are sent as PNG images, at {dots_per_inch} dpi.",
                dots_per_inch=DOTS_PER_INCH,
            ),
        ) * bool(self._pages)

    def expand(self, body: Record) -> None:
        for message in body["messages"]:
            if isinstance(message["content"], list):
                message["content"] = [one for part in message["content"] for one in self._parts(part)]

    def find(self, url: str) -> bytes:
        return _page(*self._pages[url], self._limits) if url in self._pages else self._find_file(url)

    def _parts(self, part: Any) -> list[Any]:
        match part:
            case {"type": "image_url", "image_url": {"url": str(url)}} if pdf := self._pdf(url):
                data, name, wanted = pdf
            case _:
                return [part]
        numbers = range(1, page_count(data, name) + 1) if wanted is None else [wanted]
        self._limits.enforce("images", len(numbers), name, say("pages"))
        pages = {f"{name}#page={number}": (data, name, number) for number in numbers}
        self._pages |= pages
        return [{"type": "image_url", "image_url": {"url": page}} for page in pages]

    def _pdf(self, url: str) -> tuple[bytes, str, int | None] | None:
        if start := _EMBEDDED.match(url):
            with suppress(binascii.Error, ValueError):
                data = base64.b64decode(url[start.end() :])
                self._limits.enforce("image_megabytes", len(data) / 1e6, say("The PDF"), "MB")
                return data, f"embedded-{len(self._pages) + 1}.pdf", None
        elif not is_data_url(url) and (named := _NAMED.fullmatch(url)):
            return self._find_file(named[1]), named[1], int(named[2]) if named[2] else None
        return None
