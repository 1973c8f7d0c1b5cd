"""The images and videos that people attach. They go to the store, and never to Gradio's file cache."""

import asyncio
import threading
from collections.abc import Sequence
from html import escape
from typing import Annotated

from cachetools import LRUCache
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.datastructures import UploadFile

from ui.access.refusals import status_of
from ui.i18n import translated
from ui.identity import allowance_of, viewer_of
from vlmdiff.auth.viewer import Viewer
from vlmdiff.errors import InputError, NotFoundError, VlmdiffError
from vlmdiff.inputs.conversation import Conversation, Message, Part, TextPart
from vlmdiff.inputs.images import Blobs, ImagePart
from vlmdiff.inputs.limits import Limits
from vlmdiff.inputs.media import MediaPart, mime_of, preview, read_media
from vlmdiff.runs.store import Store
from vlmdiff.sentences import say

_CACHED = {"Cache-Control": "private, max-age=86400"}
_THUMBNAIL = 160


def upload_name(part: MediaPart) -> str:
    """The SHA-256 of the file as it was attached."""
    return (part.original if isinstance(part, ImagePart) else None) or part.sha256


class Uploads:
    """Its methods block."""

    def __init__(self, store: Store, limits: Limits) -> None:
        self._store, self.limits = store, limits
        self._described: LRUCache[str, MediaPart] = LRUCache(2000)
        self._lock = threading.Lock()

    def add(self, viewer: Viewer, data: bytes, name: str) -> MediaPart:
        part, blobs = read_media(data, name, self.limits)
        self._store.add_upload(viewer.name, blobs)
        with self._lock:
            self._described[upload_name(part)] = part
        return part

    def read(self, viewer: Viewer, names: set[str]) -> dict[str, bytes]:
        if not viewer.may("team") and not all(self._store.holds_blob(viewer.name, name) for name in names):
            raise NotFoundError(say("An image is no longer stored. Add it again."))
        return self._store.blobs(names) if names else {}

    def parts(self, viewer: Viewer, files: Sequence[tuple[str, str]]) -> list[MediaPart]:
        """Each file is its `upload_name` and the name that people know it by."""
        self.limits.enforce("images", len(files), say("The message"), "images")
        blobs = self.read(viewer, {sha256 for sha256, _ in files})
        return [self._describe(sha256, name, blobs) for sha256, name in files]

    def resolve(self, viewer: Viewer, messages: tuple[Message, ...]) -> tuple[Conversation, Blobs]:
        """Each image is described from its bytes: the browser's description is not trusted."""
        claimed = Conversation(messages=messages)
        claimed.check(self.limits)
        blobs = self.read(viewer, claimed.blob_names())

        def checked(part: Part) -> Part:
            if isinstance(part, TextPart):
                return part
            known = self._describe(part.sha256, part.name, blobs)
            if isinstance(known, ImagePart) and isinstance(part, ImagePart):
                return known.replace(detail=part.detail, original=part.original)
            return known

        described = (
            m if isinstance(m.content, str) else m.replace(content=tuple(map(checked, m.content)))
            for m in messages
        )
        return Conversation(messages=tuple(described)), blobs

    def _describe(self, sha256: str, name: str, blobs: dict[str, bytes]) -> MediaPart:
        with self._lock:
            known = self._described.get(sha256)
        if known is None or known.sha256 not in blobs:
            known, converted = read_media(blobs[sha256], name, self.limits)
            blobs.update(converted)
            with self._lock:
                self._described[sha256] = known
        return known.replace(name=name[:200])


def upload_routes(uploads: Uploads) -> APIRouter:
    """The first two stand in front of Gradio's own, which would serve any upload to anyone who names it."""
    router = APIRouter()

    @router.post("/gradio_api/upload")
    async def upload(request: Request) -> Response:
        viewer, allowance, limits = viewer_of(request, "compare"), allowance_of(request), uploads.limits

        def store(file: UploadFile) -> str:
            name = (file.filename or "")[:200]
            limits.enforce("image_megabytes", (file.size or 0) / 1e6, name or say("The image"), "MB")
            with allowance.upload(file.size or 0):
                return upload_name(uploads.add(viewer, file.file.read(), name))

        try:
            async with request.form(max_files=limits.images, max_fields=0) as form:
                if not (files := [one for one in form.getlist("files") if isinstance(one, UploadFile)]):
                    raise InputError(say("The upload holds no file."))
                return JSONResponse([await asyncio.to_thread(store, file) for file in files])
        except VlmdiffError as error:  # Gradio shows the body as HTML
            return PlainTextResponse(escape(translated(str(error))), status_of(error))

    @router.get("/gradio_api/file={sha256}")
    def thumbnail(request: Request, sha256: str) -> Response:
        return image(request, sha256, _THUMBNAIL)

    @router.get("/images/{sha256}")
    def image(
        request: Request, sha256: str, side: Annotated[int | None, Query(ge=16, le=16_000)] = None
    ) -> Response:
        data = uploads.read(viewer_of(request, "compare"), {sha256})[sha256]
        if side is None:
            return Response(data, media_type=mime_of(data), headers=_CACHED)
        return Response(preview(data, side), media_type="image/webp", headers=_CACHED)

    return router
