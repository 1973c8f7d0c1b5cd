"""Review queues: listing and making them, and their results."""

from collections.abc import Iterable

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, Response

from ui.history.filters import filter_of
from ui.identity import viewer_of
from ui.page import Page, view
from ui.rendering import render
from ui.review.desk_routes import desk_routes, reviewer_of
from ui.review.lead_routes import lead_routes
from vlmdiff.auth.accounts import Accounts, check_account_names
from vlmdiff.auth.viewer import LOCAL
from vlmdiff.review.queues import Assignments, NewQueue, Queues, QueueSettings, SettingsEdit
from vlmdiff.review.results import results
from vlmdiff.review.votes import FLAWS
from vlmdiff.runs.store import Store


def review_page(queues: Queues, desk: Assignments, store: Store, accounts: Accounts | None = None) -> Page:
    """`accounts` is given where they are all who can log in."""
    routes = APIRouter(prefix="/review")
    routes.include_router(_queue_routes(queues, accounts))
    routes.include_router(lead_routes(queues, store))
    routes.include_router(desk_routes(queues, desk, store))

    def build(_: object) -> None:
        view("", "review/page.js")

    return Page("Review", "review", "review", build, routes)


def _queue_routes(queues: Queues, accounts: Accounts | None) -> APIRouter:
    routes = APIRouter()

    def check_names(names: Iterable[str]) -> None:
        if accounts:
            check_account_names(names, [person.name for person in accounts.all()])

    @routes.get("/frame", response_class=HTMLResponse)
    async def frame(request: Request) -> str:
        return render("review/frame.html", gives_name=viewer_of(request, "review") == LOCAL)

    @routes.get("/queues", response_class=HTMLResponse)
    def listed(request: Request) -> str:
        reviewer = reviewer_of(request)
        return render("review/queues.html", reviewer=reviewer, queues=queues.listed(reviewer))

    @routes.get("/new", response_class=HTMLResponse)
    def form(request: Request) -> str:
        viewer, source = viewer_of(request, "team"), filter_of(request)
        differing, answered = queues.count(source)
        counts = {"differing": differing, "answered": answered}
        return render("review/new.html", source=source.in_use(), accounts=viewer != LOCAL, **counts)

    @routes.post("/queues")
    def create(request: Request, new: NewQueue) -> dict[str, str]:
        viewer = viewer_of(request, "team")
        check_names(new.reviewers)
        return {"id": queues.create(viewer, new).id}

    @routes.put("/queues/{queue_id}")
    def change(request: Request, queue_id: str, edit: SettingsEdit) -> Response:
        viewer = viewer_of(request, "team")
        listed = queues.progress(viewer, queue_id).queue.reviewers  # one of them may since have been removed
        check_names(name for name in edit.reviewers if name not in listed)
        if (theirs := queues.change(viewer, queue_id, edit)) and edit.seen:
            seen = edit.seen.replace(**theirs).model_dump(mode="json")
            return HTMLResponse(render("review/overtaken.html", theirs=theirs, seen=seen))
        return Response(status_code=204)

    @routes.delete("/queues/{queue_id}", status_code=204)
    def delete(request: Request, queue_id: str) -> None:
        queues.delete(viewer_of(request, "team"), queue_id)

    @routes.get("/queues/{queue_id}/results", response_class=HTMLResponse)
    def summary(request: Request, queue_id: str) -> str:
        viewer = viewer_of(request, "team")
        progress = queues.progress(viewer, queue_id)
        found = results(progress.queue, queues.votes(progress.queue.id))
        seen = {name: getattr(progress.queue, name) for name in QueueSettings.model_fields}
        helpers = {"flaws": FLAWS, "accounts": viewer != LOCAL, "seen": seen}
        return render("review/results.html", progress=progress, results=found, **helpers)

    return routes
