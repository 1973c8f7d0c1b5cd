"""Zip archives. They are read in place: nothing is unpacked to disk."""

import io
import stat
import zipfile
from collections.abc import Iterator
from typing import IO

from vlmdiff.batches.reading.files.paths import is_absolute
from vlmdiff.batches.reading.files.text import utf8_or_code_page
from vlmdiff.errors import InputError
from vlmdiff.inputs.limits import Limits
from vlmdiff.sentences import say

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_HARMLESS_BYTES = 50_000_000
"""An archive smaller than this unpacked is exempt from the limit on compression ratio."""


def open_archive(file: IO[bytes], name: str, limits: Limits) -> zipfile.ZipFile:
    """Check the limits against the declared sizes, which is safe because zipfile never reads past them."""
    packed = file.seek(0, 2)
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError):
        raise InputError(
            say("{name} is cut short or damaged. Save or download it again.", name=name)
        ) from None
    members = archive.infolist()
    unpacked = sum(member.file_size for member in members)
    limits.enforce("upload_files", len(members), name, say("files"))
    limits.enforce("archive_megabytes", unpacked / 1e6, say("Unpacked, {name}", name=name), "MB")
    if unpacked > _HARMLESS_BYTES:
        limits.enforce(
            "archive_ratio",
            unpacked // packed,
            say("Unpacked, {name}", name=name),
            say("times its packed size"),
        )
    for member in members:
        if problem := _problem(member):
            raise InputError(
                say(
                    "{name} is refused: {file!r} {problem}.",
                    name=name,
                    file=member.filename[:200],
                    problem=problem,
                )
            )
    return archive


def _problem(member: zipfile.ZipInfo) -> str | None:
    if is_absolute(member.filename) or ".." in member.filename.replace("\\", "/").split("/"):
        return say("lies outside the archive's folder")
    if stat.S_ISLNK(member.external_attr >> 16):
        return say("is a link, which could lead outside the archive's folder")
    if member.flag_bits & _ENCRYPTED:
        return say("needs a password")
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others have no size bound
        return say("is packed by a method other than Deflate")
    return None


def named_members(archive: zipfile.ZipFile) -> Iterator[tuple[str, zipfile.ZipInfo]]:
    """Windows writes names in its local code page, and macOS in UTF-8 without saying so."""
    members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
    unmarked = {m: m.filename.encode("cp437", "replace") for m in members if not m.flag_bits & _UTF8_NAME}
    encoding, _ = utf8_or_code_page(io.BytesIO(b"\n".join(unmarked.values())))
    for member in members:
        yield unmarked[member].decode(encoding, "replace") if member in unmarked else member.filename, member
