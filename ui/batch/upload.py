"""Receiving a form with any number of files, straight to a scratch folder."""

import asyncio
import os
from pathlib import Path

from fastapi import Request
from python_multipart import multipart
from python_multipart.exceptions import FormParserError, ParseError
from starlette.requests import ClientDisconnect

from vlmdiff.batches.reading.files.bundle import File
from vlmdiff.errors import InputError, StorageError
from vlmdiff.inputs.limits import Limits
from vlmdiff.sentences import say

_FIELDS = 100


class Upload:
    """Files are stored under random names: the names that they came with never touch the disk."""

    def __init__(self, folder: Path, limits: Limits) -> None:
        self.folder, self.limits = folder, limits
        self.files: list[File] = []
        self.fields: list[tuple[str, bytes]] = []
        self._complete = False

    def values(self, name: str) -> list[str]:
        """Browsers send each line break in a field as CR LF."""
        found = (value for field, value in self.fields if field == name and value)
        return [value.decode(errors="replace").replace("\r\n", "\n") for value in found]

    async def receive(self, request: Request) -> None:
        kind, options = multipart.parse_options_header(request.headers.get("content-type", ""))
        if kind != b"multipart/form-data" or not options.get(b"boundary"):
            raise InputError(say("Send the files as multipart/form-data."))
        self._check_size(int(request.headers.get("content-length", 0)))
        try:
            parser, size = self._parser(options[b"boundary"]), 0
            async for chunk in request.stream():
                self._check_size(size := size + len(chunk))
                await asyncio.to_thread(parser.write, chunk)
        except (ClientDisconnect, ParseError):
            self._complete = False
        except OSError as error:
            raise StorageError(
                say("The upload could not be stored: {strerror}.", strerror=error.strerror)
            ) from None
        except FormParserError:
            raise InputError(
                say(
                    "A field of the form is malformed, or has over {most:,} characters.",
                    most=self.limits.characters,
                )
            ) from None
        if not self._complete:
            raise InputError(say("The upload was cut short or damaged. Send it again."))

    def _check_size(self, size: int) -> None:
        self.limits.enforce("upload_megabytes", size / 1e6, say("The upload"), say("MB or more"))

    def _parser(self, boundary: bytes) -> multipart.FormParser:
        config: dict[str, object] = {"UPLOAD_DIR": str(self.folder), "UPLOAD_DELETE_TMP": False}
        config |= {"MAX_FIELD_SIZE": 4 * self.limits.characters + 100}
        callbacks = self._add_field, self._add_file, lambda: setattr(self, "_complete", True)
        return multipart.FormParser("multipart/form-data", *callbacks, boundary, config=config)

    def _add_field(self, field: multipart.Field) -> None:
        if len(self.fields) == _FIELDS:
            raise InputError(say("The form has too many fields. The limit is {most}.", most=_FIELDS))
        self.fields.append(((field.field_name or b"").decode(errors="replace"), field.value or b""))
        size = sum(len(value) for _, value in self.fields)
        self.limits.enforce("characters", size // 4, say("The form"), say("characters or more"))

    def _add_file(self, file: multipart.File) -> None:
        if file.in_memory and file.file_name:  # a file input that was left empty is sent with no name
            file.flush_to_disk()
        file.close()
        if file.file_name and file.actual_file_name:
            self.limits.enforce("upload_files", len(self.files) + 1, say("The upload"), say("files or more"))
            name = file.file_name.decode(errors="replace").replace("%22", '"')
            self.files.append(File.on_disk(name, self.folder / os.fsdecode(file.actual_file_name)))
