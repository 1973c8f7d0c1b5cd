"""Opening a golden file, which may come from a stranger. Nothing is unpacked to disk, and nothing is run."""

import hashlib
import json
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from cachetools import LRUCache
from pydantic import ValidationError

from vlmdiff.batches.cases import Case, LoadedCase, Source
from vlmdiff.batches.golden import format as layout
from vlmdiff.batches.golden.format import Controls, GoldenCase, Manifest, ModelFacts
from vlmdiff.batches.reading.files.archives import open_archive
from vlmdiff.errors import EngineError, InputError
from vlmdiff.inputs.images import ImagePart, digest, open_image
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.videos import read_video
from vlmdiff.mistakes import explain
from vlmdiff.runtime.recorded import GOLDEN, Recording, case_key, input_key
from vlmdiff.schema.job import Job
from vlmdiff.schema.trace import EngineInfo, Tile
from vlmdiff.sentences import say
from vlmdiff.values import Value

Parsed = TypeVar("Parsed", bound=Value)
_KEPT_TOKENS = 100_000
"""Of the answers that were read last. Each is read for its column, and again for the replay."""


@contextmanager
def opened(path: Path, limits: Limits) -> Iterator["GoldenFile"]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read the golden file {path}: {error.strerror}.") from None
    with file:
        start = file.read(64)
        if start.startswith(b"version https://git-lfs"):
            raise InputError(f"{path.name} is only a Git LFS pointer. Fetch the file with: git lfs pull")
        if not start.startswith(b"PK"):
            raise InputError(f"{path.name} is not a golden file. Make one with: vlmdiff record")
        yield GoldenFile(open_archive(file, path.name, limits), path.name, limits)


class GoldenFile:
    def __init__(self, archive: zipfile.ZipFile, name: str, limits: Limits) -> None:
        self._archive, self.name, self._limits = archive, name, limits
        self.manifest = self._manifest()
        self._cases = [self._parsed(GoldenCase, layout.CASES, line) for line in self._lines()]
        if len(self._cases) != self.manifest.cases:
            raise self._damaged(f"it should have {self.manifest.cases:,} cases, and has {len(self._cases):,}")
        self._answers = {
            key(one.case.conversation, one.case.decoding): one.answer
            for key in (input_key, case_key)
            for one in self._cases
        }
        self._controls = self._parsed(Controls, layout.CONTROLS).answers
        self._kept = LRUCache[int, Recording](_KEPT_TOKENS, lambda one: min(len(one.steps) + 1, _KEPT_TOKENS))
        self._keeping = threading.Lock()

    @property
    def fingerprint(self) -> str:
        members = sorted((member.filename, member.CRC) for member in self._archive.infolist())
        return hashlib.sha256(repr(members).encode()).hexdigest()[:12]

    @property
    def engine(self) -> EngineInfo:
        """It names no model, since a stranger's word must start no download."""
        own = self.manifest.reference
        made = {"recorded from": " ".join(filter(None, (own.engine, own.version, own.model)))}
        return own.replace(engine=GOLDEN, version=None, model=None, libraries=own.libraries | made)

    def source(self) -> Source:
        entries = (LoadedCase(one.case, self._blobs(one.case)) for one in self._cases)
        about = ", ".join(self.manifest.reference.heading)[:300]
        made = say(
            "The golden file was recorded on {day:%Y-%m-%d} from {about}.",
            day=self.manifest.created_at,
            about=about,
        )
        return Source(self.name, entries, [made, *self.manifest.notes])

    def tokenizer(self) -> tuple[str, ModelFacts] | None:
        if layout.TOKENIZER not in self._archive.NameToInfo:
            return None
        return self._read(layout.TOKENIZER).decode(errors="replace"), self._parsed(ModelFacts, layout.MODEL)

    def find(self, job: Job) -> Recording | None:
        request = job.conversation, job.decoding
        number = self._answers.get(case_key(*request), self._answers.get(input_key(*request)))
        if number is None and (number := self._controls.get(input_key(*request, job.blobs))) is None:
            return None
        with self._keeping, _as_an_engine():
            if number not in self._kept:
                self._kept[number] = self._parsed(Recording, layout.answer_name(number))
            return self._kept[number]

    def tiles(self, recording: Recording) -> dict[str, bytes]:
        tiles = recording.answer.pixels.tiles if recording.answer.pixels else ()
        with _as_an_engine():
            pixels = sum(tile.width * tile.height for tile in tiles)
            self._limits.enforce("video_megapixels", pixels / 1e6, f"A case of {self.name}", "megapixels")
            return {tile.sha256: self._picture(tile) for tile in tiles}

    def _manifest(self) -> Manifest:
        if layout.MANIFEST not in self._archive.NameToInfo:
            raise InputError(f"{self.name} is not a golden file. Make one with: vlmdiff record")
        data = self._read(layout.MANIFEST)
        try:
            version = json.loads(data)["version"]
        except (ValueError, LookupError, TypeError, RecursionError):
            raise self._damaged(f"{layout.MANIFEST} gives no version") from None
        if isinstance(version, int) and version > layout.VERSION:
            raise InputError(
                f"{self.name} has version {version!r:.20} of the format, and this vlmdiff reads up to "
                f"{layout.VERSION}. Upgrade vlmdiff."
            )
        return self._parsed(Manifest, layout.MANIFEST, data)

    def _lines(self) -> list[bytes]:
        data = self._read(layout.CASES)
        self._limits.enforce("cases", data.count(b"\n"), self.name, "cases")
        return data.splitlines()

    def _blobs(self, case: Case) -> dict[str, bytes]:
        case.conversation.check(self._limits)
        blobs = {image.sha256: self._picture(image) for image in case.conversation.images()}
        largest = max(map(len, blobs.values()), default=0)
        self._limits.enforce("image_megabytes", largest / 1e6, f"An image in {self.name}", "MB")
        for video in case.conversation.videos():
            blobs[video.sha256] = self._blob(video.sha256)
            read_video(blobs[video.sha256], f"A video in {self.name}", self._limits)
        if blobs.keys() != case.blob_names():
            raise self._damaged("a case names a file that it does not send")
        return blobs

    def _picture(self, said: ImagePart | Tile) -> bytes:
        """Only its header is read, which bounds what it can decode to."""
        data, subject = self._blob(said.sha256), f"An image in {self.name}"
        try:
            size = open_image(data).size
        except Exception:  # each decoder has exception types of its own
            raise self._damaged("one of its images is no image") from None
        self._limits.enforce("image_megapixels", size[0] * size[1] / 1e6, subject, "megapixels")
        if sorted(size) != sorted((said.width, said.height)):  # loading a TIFF turns it upright
            raise self._damaged("an image has another size than it says")
        return data

    def _blob(self, sha256: str) -> bytes:
        if digest(data := self._read(layout.blob_name(sha256))) != sha256:
            raise self._damaged("an image has been changed")
        return data

    def _parsed(self, kind: type[Parsed], name: str, data: bytes | None = None) -> Parsed:
        try:
            return kind.model_validate_json(self._read(name) if data is None else data)
        except ValidationError as error:
            raise self._damaged(f"{name}: {explain(error.errors())!r:.300}") from None

    def _read(self, name: str) -> bytes:
        try:
            size = self._archive.getinfo(name).file_size
            self._limits.enforce("case_megabytes", size / 1e6, f"{name} in {self.name}", "MB")
            with self._archive.open(name) as member:
                return member.read(size + 1)  # without a count, all is unpacked before its size is checked
        except KeyError:
            raise self._damaged(f"it lacks {name}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError, UnicodeError):
            raise self._damaged(f"{name} cannot be unpacked") from None

    def _damaged(self, how: str) -> InputError:
        return InputError(f"{self.name} is damaged: {how}. Copy or record it again.")


@contextmanager
def _as_an_engine() -> Iterator[None]:
    """Damage that shows while a case runs is an error of that case."""
    try:
        yield
    except InputError as error:
        raise EngineError(str(error)) from None
