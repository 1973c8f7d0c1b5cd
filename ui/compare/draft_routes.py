"""Routes behind the conversation editor: images, request bodies and the engines on offer."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from ui.compare.drafts import Draft, Uploads
from ui.identity import allowance_of, viewer_of
from vlmdiff.errors import InputError
from vlmdiff.inputs.images import digest
from vlmdiff.inputs.media import MediaPart, mime_of, preview
from vlmdiff.inputs.openai_format import WANTED, load_json, parse_body, write_body
from vlmdiff.inputs.pasted import load_request
from vlmdiff.runs.runner import Runner

_CACHED = {"Cache-Control": "private, max-age=86400"}


async def read_draft(request: Request) -> Draft:
    return Draft.parse(load_json(await request.body()), "The request")


def draft_routes(runner: Runner, uploads: Uploads) -> APIRouter:
    router, pool = APIRouter(), runner.pool
    limits = pool.config.limits

    @router.get("/compare/engines")
    async def engines(request: Request) -> list[dict[str, str]]:
        viewer_of(request, "compare")
        states = {name: configured.backend.status() for name, configured in pool.backends.items()}
        return [{"name": name, "state": s.state, "detail": s.detail} for name, s in states.items()]

    @router.post("/images")
    async def upload(request: Request, name: str = "") -> MediaPart:
        viewer, name = viewer_of(request, "compare"), name[:200]
        declared = request.headers.get("content-length", "")
        data = bytearray()
        async for chunk in request.stream():
            data += chunk
            size = max(len(data), int(declared) if declared.isdecimal() else 0)
            limits.enforce("image_megabytes", size / 1e6, name or "The image", "MB")

        def store() -> MediaPart:
            with allowance_of(request).upload(len(data)):
                return uploads.add(viewer, bytes(data), name)

        return await asyncio.to_thread(store)

    @router.get("/images/{sha256}")
    def image(
        request: Request, sha256: str, side: Annotated[int | None, Query(ge=16, le=4096)] = None
    ) -> Response:
        data = uploads.read(viewer_of(request, "compare"), {sha256})[sha256]
        if side is None:
            return Response(data, media_type=mime_of(data), headers=_CACHED)
        return Response(preview(data, side), media_type="image/webp", headers=_CACHED)

    @router.post("/compare/import")
    async def import_body(request: Request) -> dict[str, Any]:
        """An image given by URL or path comes back as a part of type `wanted`, for the page to ask for."""
        viewer, text = viewer_of(request, "compare"), await request.body()
        if not text.strip():
            raise InputError("Paste a chat-completions request first: its JSON, a curl command or Python.")

        def parse() -> Draft:
            body = parse_body(load_request(text), limits, lambda _: WANTED)
            body.blobs.pop(digest(WANTED), None)
            with allowance_of(request).upload(sum(map(len, body.blobs.values()))):
                runner.store.add_upload(viewer.name, body.blobs)
            notes = tuple(note[:2000] for note in body.notes[:5])
            return Draft(
                messages=body.conversation.messages, decoding=body.decoding, notes=notes, samples=body.samples
            )

        draft = (await asyncio.to_thread(parse)).model_dump(mode="json")
        for part in (p for m in draft["messages"] if isinstance(m["content"], list) for p in m["content"]):
            if part.get("sha256") == digest(WANTED):
                part["type"] = "wanted"
        return draft

    @router.post("/compare/export")
    async def export_body(request: Request) -> dict[str, Any]:
        viewer, draft = viewer_of(request, "compare"), await read_draft(request)
        conversation, blobs = await asyncio.to_thread(uploads.resolve, viewer, draft.messages)
        model = pool.get(pool.reference_among(pool.columns())).config.model
        return write_body(conversation, draft.decoding, blobs, model or "MODEL")

    return router
