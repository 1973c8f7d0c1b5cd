"""The routes with which a lead settles runs and approves corrections."""

from contextlib import suppress

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from ui.identity import viewer_of
from ui.rendering import render
from vlmdiff.errors import NotFoundError
from vlmdiff.review.blinding import by_answer, marked
from vlmdiff.review.corrections import changes_of
from vlmdiff.review.decisions import OvertakenError, Ruling
from vlmdiff.review.queues import Queue, Queues, RunVotes
from vlmdiff.review.results import for_the_lead, questions_about
from vlmdiff.review.votes import in_words
from vlmdiff.runs.store import Store

PAGE_SIZE = 10


class _SentRuling(Ruling):
    seen: Ruling | None = None


def lead_routes(queues: Queues, store: Store) -> APIRouter:
    routes = APIRouter(default_response_class=HTMLResponse)

    def card(queue: Queue, voted: RunVotes, overtaken: bool = False) -> str:
        with suppress(NotFoundError):  # deleted since it was listed
            run = store.get(voted.run_id)
            groups = by_answer(run)
            spans = marked([run.answer(run.result(columns[0])).said for columns in groups])
            answers, questions = list(zip(groups, spans, strict=True)), questions_about(queue, voted)
            shown = {"run": run, "voted": voted, "answers": answers, "questions": questions}
            shown["changes"] = {v.reviewer: changes_of(run, v) for v in voted.votes if v.correction.strip()}
            seen = (
                voted.decision.model_dump(mode="json", include={*Ruling.model_fields})
                if voted.decision
                else {}
            )
            return render("review/decision.html", in_words=in_words, seen=seen, overtaken=overtaken, **shown)
        return ""

    @routes.get("/queues/{queue_id}/decisions")
    def listed(request: Request, queue_id: str, after: str = "", waits: bool = True) -> str:
        queue = queues.progress(viewer_of(request, "team"), queue_id).queue
        every = queues.votes(queue.id)
        runs = for_the_lead(queue, every, after, waits)
        last = runs[PAGE_SIZE - 1] if len(runs) > PAGE_SIZE else None
        return render(
            "review/decisions.html",
            queue=queue,
            cards=[card(queue, voted) for voted in runs[:PAGE_SIZE]],
            waiting=sum(bool(questions_about(queue, voted)) for voted in every),
            after=after,
            following=last and {"after": last.run_id, "waits": int(bool(questions_about(queue, last)))},
        )

    @routes.put("/queues/{queue_id}/decisions/{run_id}")
    def decide(request: Request, queue_id: str, run_id: str, sent: _SentRuling) -> str:
        lead, overtaken = viewer_of(request, "team"), False
        ruling = Ruling.model_validate(sent.model_dump(exclude_unset=True, exclude={"seen"}))
        try:
            queues.decide(lead, queue_id, run_id, ruling, sent.seen)
        except OvertakenError:
            overtaken = True
        queue = queues.progress(lead, queue_id).queue
        return "".join(card(queue, voted, overtaken) for voted in queues.votes(queue.id, run_id))

    return routes
