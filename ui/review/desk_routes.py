"""The routes of the voting screen. Only `reveal` says anything about engines, and only after the vote."""

from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Path, Request
from fastapi.responses import HTMLResponse, Response
from pydantic import Field

from ui.identity import viewer_of
from ui.rendering import render
from vlmdiff.auth.viewer import LOCAL, Viewer
from vlmdiff.errors import NotFoundError
from vlmdiff.inputs.media import preview
from vlmdiff.review.blinding import blind, page_length
from vlmdiff.review.queues import Assignments, Queues, Task
from vlmdiff.review.votes import Edit
from vlmdiff.runs.history import Label
from vlmdiff.runs.store import Store
from vlmdiff.sentences import say
from vlmdiff.values import Value

_MAX_SIDE = {False: 1400, True: 6000}
"""The longest side of an image as first shown, and when zoomed. For a page, that is its width."""
_LONGEST_WEBP = 16_000
_RELOAD_SECONDS = 45
"""A page that closes may only be reloading, so its runs are kept this long."""


class HeldTasks(Value):
    tokens: Annotated[tuple[str, ...], Field(max_length=1000)] = ()


class _ReviewerName(Value):
    name: Label


class _Card(Value):
    token: str
    html: str


class _AssignedCards(Value):
    tokens: tuple[str, ...]
    cards: tuple[_Card, ...]
    voted: int
    held_by_others: int
    left: int
    skipped: int


def reviewer_of(request: Request) -> Viewer:
    """With log-in, a reviewer is their account. Without it, each gives a name in the `as` parameter."""
    viewer, name = viewer_of(request, "review"), request.query_params.get("as")
    if viewer != LOCAL or name is None:
        return viewer
    return viewer.replace(name=_ReviewerName.parse({"name": name}, say("The reviewer")).name)


def _card(request: Request, task: Task) -> _Card:
    who = reviewer_of(request).name if "as" in request.query_params else None
    seen = blind(task.run, task.shown)
    html = render("review/card.html", token=task.token, seen=seen, ballot=task.ballot, who=who)
    return _Card(token=task.token, html=html)


def desk_routes(queues: Queues, desk: Assignments, store: Store) -> APIRouter:
    routes = APIRouter()

    @routes.get("/queues/{queue_id}/desk", response_class=HTMLResponse)
    def frame(request: Request, queue_id: str) -> str:
        reviewer = reviewer_of(request)
        return render("review/desk.html", reviewer=reviewer, progress=queues.progress(reviewer, queue_id))

    @routes.post("/queues/{queue_id}/hand")
    def hand(request: Request, queue_id: str, held: HeldTasks) -> _AssignedCards:
        assigned = desk.hand(reviewer_of(request), queue_id, held.tokens)
        cards = tuple(_card(request, task) for task in assigned.new)
        counts = {name: getattr(assigned, name) for name in ("voted", "held_by_others", "left", "skipped")}
        return _AssignedCards(tokens=assigned.tokens, cards=cards, **counts)

    @routes.delete("/queues/{queue_id}/hand", status_code=204)
    def leave(request: Request, queue_id: str) -> None:
        desk.leave(reviewer_of(request), queue_id, _RELOAD_SECONDS)

    @routes.delete("/queues/{queue_id}/skips", status_code=204)
    def unskip(request: Request, queue_id: str) -> None:
        desk.unskip(reviewer_of(request), queue_id)

    @routes.put("/tasks/{token}", status_code=204)
    def save(request: Request, token: str, ballot: Edit) -> None:
        desk.save(reviewer_of(request), token, ballot)

    @routes.post("/queues/{queue_id}/undo")
    def undo(request: Request, queue_id: str) -> _Card:
        return _card(request, desk.undo(reviewer_of(request), queue_id))

    @routes.post("/queues/{queue_id}/reveal", response_class=HTMLResponse)
    def reveal(request: Request, queue_id: str) -> str:
        reviewer = reviewer_of(request)
        return render("review/reveal.html", reviewer=reviewer, task=desk.reveal(reviewer, queue_id))

    @routes.get("/tasks/{token}/images/{number}")
    def image(
        request: Request, token: str, number: Annotated[int, Path(ge=1, le=10**6)], zoomed: bool = False
    ) -> Response:
        images = desk.task(reviewer_of(request), token).run.request.conversation.media()
        if (part := next(islice(images, number - 1, None), None)) is None:
            raise NotFoundError(say("This run has no such image."))
        side = min(round(_MAX_SIDE[zoomed] * page_length(part)), _LONGEST_WEBP)
        picture = preview(store.blobs([part.sha256])[part.sha256], side)
        return Response(picture, media_type="image/webp", headers={"Cache-Control": "private, max-age=3600"})

    return routes
