"""Searching, tagging, annotating, deleting and exporting runs."""

from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse

from ui.history.exports import add_export_routes
from ui.history.filters import filter_of
from ui.identity import viewer_of
from ui.page import Page, view
from ui.rendering import render
from vlmdiff.auth.viewer import Viewer
from vlmdiff.runs.history import MOST_COUNTED, Exporter, History, ListedRun, NoteText, Tag
from vlmdiff.schema.findings import VERDICTS, Cause
from vlmdiff.values import Value

Cursor = Annotated[int | None, Query(ge=0, lt=2**31)]
Drawn = Literal["row", "opened"]
"""Where a changed run is shown: in History's list, or under its verdict on the Compare page."""
_FIXED_CHOICES = {
    "verdict": {verdict: verdict for verdict in (*VERDICTS, "error")},
    "cause": {cause: cause.replace("_", " ") for cause in get_args(Cause)},
}


class TagChange(Value):
    tag: Tag
    present: bool = True


class NewNote(Value):
    text: NoteText


def history_page(history: History, export: Exporter) -> Page:
    routes = APIRouter(prefix="/history", default_response_class=HTMLResponse)
    _add_search_routes(routes, history)
    add_export_routes(routes, export)
    _add_edit_routes(routes, history)

    def build(_: object) -> None:
        view("", "history/page.js")

    return Page("History", "history", "compare", build, routes)


def _add_search_routes(routes: APIRouter, history: History) -> None:
    @routes.get("/frame")
    def frame(request: Request) -> str:
        viewer = viewer_of(request, "compare")
        choices = _FIXED_CHOICES | history.choices(viewer)
        unsent = (
            0 if viewer.may("team") else history.unsent_bytes(viewer)
        )  # only a visitor's space is limited
        return render("history/frame.html", viewer=viewer, choices=choices, unsent=unsent)

    @routes.get("/runs")
    def runs(request: Request, before: Cursor = None, after: Cursor = None) -> str:
        viewer, wanted = viewer_of(request, "compare"), filter_of(request, "before", "after")
        listing = history.page(viewer, wanted, before, after)
        return render(
            "history/list.html", viewer=viewer, listing=listing, wanted=wanted.in_use(), most=MOST_COUNTED
        )


def _add_edit_routes(routes: APIRouter, history: History) -> None:
    def draw(drawn: Drawn, viewer: Viewer, run: ListedRun) -> str:
        return render(f"history/{drawn}.html", viewer=viewer, run=run)

    @routes.get("/runs/{run_id}/annotations")
    def annotations(request: Request, run_id: str) -> str:
        viewer = viewer_of(request, "compare")
        return draw("opened", viewer, history.listed(viewer, run_id)) if viewer.may("team") else ""

    @routes.put("/runs/{run_id}/tags")
    def tag(request: Request, run_id: str, body: TagChange, drawn: Drawn = "row") -> str:
        viewer = viewer_of(request, "compare")
        return draw(drawn, viewer, history.tag(viewer, run_id, body.tag, body.present))

    @routes.post("/runs/{run_id}/notes")
    def add_note(request: Request, run_id: str, body: NewNote, drawn: Drawn = "row") -> str:
        viewer = viewer_of(request, "compare")
        return draw(drawn, viewer, history.add_note(viewer, run_id, body.text))

    @routes.delete("/runs/{run_id}/notes/{note_id}")
    def delete_note(request: Request, run_id: str, note_id: str, drawn: Drawn = "row") -> str:
        viewer = viewer_of(request, "compare")
        return draw(drawn, viewer, history.delete_note(viewer, run_id, note_id))

    @routes.delete("/unsent", status_code=204)
    def delete_unsent(request: Request) -> None:
        history.delete_unsent(viewer_of(request, "compare"))

    @routes.delete("/runs/{run_id}", status_code=204)
    def delete(request: Request, run_id: str) -> None:
        history.delete(viewer_of(request, "compare"), run_id)

    @routes.get("/count", response_class=JSONResponse)
    def count(request: Request) -> dict[str, int]:
        found, before = history.count(viewer_of(request, "compare"), filter_of(request))
        return {"count": found, "before": before}

    @routes.delete("/runs", status_code=204)
    def delete_matching(request: Request, before: Annotated[int, Query(ge=1, lt=2**31)]) -> None:
        history.delete_matching(viewer_of(request, "manage"), filter_of(request, "before"), before)
