"""Receiving a form with any number of files, straight to a folder of our own."""

import asyncio
from pathlib import Path
from typing import IO

from fastapi import Request
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import ClientDisconnect

from vlmdiff.batches.reading.files.bundle import File
from vlmdiff.errors import InputError, StorageError
from vlmdiff.inputs.limits import Limits

_FIELDS = 100


class Upload:
    """Files are stored under numbers: the names that they came with never touch the disk."""

    def __init__(self, folder: Path, limits: Limits) -> None:
        self.folder, self.limits = folder, limits
        self.files: list[File] = []
        self.fields: list[tuple[str, bytearray]] = []
        self._header = self._disposition = b""
        self._file: IO[bytes] | None = None
        self._name = ""
        self._complete = False

    def values(self, name: str) -> list[str]:
        """Browsers send each line break in a field as CR LF."""
        found = (value for field, value in self.fields if field == name and value)
        return [value.decode(errors="replace").replace("\r\n", "\n") for value in found]

    async def receive(self, request: Request) -> None:
        kind, options = parse_options_header(request.headers.get("content-type", ""))
        if kind != b"multipart/form-data" or not options.get(b"boundary"):
            raise InputError("Send the files as multipart/form-data.")
        self._allow(int(request.headers.get("content-length", 0)))
        try:
            parser, size = self._parser(options[b"boundary"]), 0
            async for chunk in request.stream():
                self._allow(size := size + len(chunk))
                await asyncio.to_thread(parser.write, chunk)
        except (FormParserError, ClientDisconnect):
            self._complete = False
        except OSError as error:
            raise StorageError(f"The upload could not be stored: {error.strerror}.") from None
        finally:
            if self._file:
                self._file.close()
        if not self._complete:
            raise InputError("The upload was cut short or damaged. Send it again.")

    def _allow(self, size: int) -> None:
        self.limits.enforce("upload_megabytes", size / 1e6, "The upload", "MB or more")

    def _parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_header_field": self._header_text,
                "on_header_value": self._header_text,
                "on_header_end": self._header_end,
                "on_headers_finished": self._begin,
                "on_part_data": self._data,
                "on_part_end": self._end,
                "on_end": lambda: setattr(self, "_complete", True),
            },
        )

    def _header_text(self, data: bytes, start: int, end: int) -> None:
        self._header = (self._header + data[start:end])[:4096]

    def _header_end(self) -> None:
        if self._header.lower().startswith(b"content-disposition"):
            self._disposition = self._header[len(b"content-disposition") :]
        self._header = b""

    def _begin(self) -> None:
        options, self._disposition = parse_options_header(self._disposition)[1], b""
        if options.get(b"filename"):
            self.limits.enforce("upload_files", len(self.files) + 1, "The upload", "files or more")
            self._name = options[b"filename"].decode(errors="replace").replace("%22", '"')
            self._file = (self.folder / str(len(self.files))).open("wb")
        elif len(self.fields) < _FIELDS:
            self.fields.append((options.get(b"name", b"").decode(errors="replace"), bytearray()))
        else:
            raise InputError(f"The form has more than {_FIELDS} fields.")

    def _data(self, data: bytes, start: int, end: int) -> None:
        if self._file:
            self._file.write(data[start:end])
        else:
            self.fields[-1][1].extend(data[start:end])
            typed = sum(len(value) for _, value in self.fields)
            self.limits.enforce("characters", typed // 4, "The form", "characters or more")

    def _end(self) -> None:
        if self._file:
            self._file.close()
            self._file = None
            self.files.append(File.on_disk(self._name, self.folder / str(len(self.files))))
