from functools import partial

import httpx
import pytest
from fastapi import FastAPI

from storage.review.desk import SqlDesk
from storage.review.queues import SqlQueues
from storage.search.history import SqlHistory
from storage.transfer.exporting import export
from tests.support.stored_runs import keep, make_queue, person, png
from ui.history.page import history_page
from ui.identity import VIEWER
from ui.review.page import review_page
from vlmdiff.errors import ForbiddenError, InputError, NotFoundError


@pytest.fixture
def client_for(store):
    """Errors are raised in the test, as their own types."""
    app, database = FastAPI(), store.database
    app.include_router(history_page(SqlHistory(database), partial(export, database)).routes)
    app.include_router(review_page(SqlQueues(database), SqlDesk(database), store).routes)

    def client(name, role):
        async def as_them(scope, receive, send):
            await app({**scope, VIEWER: person(name, role)}, receive, send)

        return httpx.AsyncClient(transport=httpx.ASGITransport(as_them), base_url="http://127.0.0.1")

    return client


async def test_an_annotator_gets_only_the_images_handed_to_them_under_their_own_name(store, client_for):
    keep(store, png("red"), "q")
    queue, ana, bo = make_queue(store), client_for("ana", "annotator"), client_for("bo", "annotator")
    [token] = (await ana.post(f"/review/queues/{queue.id}/hand", json={})).json()["tokens"]
    assert (await ana.get(f"/review/tasks/{token}/images/1")).content[8:12] == b"WEBP"
    for client, path in ((ana, "images/2"), (bo, "images/1"), (bo, "images/1?as=ana")):
        with pytest.raises(NotFoundError):
            await client.get(f"/review/tasks/{token}/{path}")


@pytest.mark.parametrize(
    ("role", "refused"),
    [
        (
            "annotator",
            "GET /history/runs, GET /history/export, GET /review/new, GET /review/queues/Q/results",
        ),
        (
            "visitor",
            "GET /history/export, GET /review/queues, GET /review/queues/Q/desk, "
            "DELETE /history/runs?q=q&before=9",
        ),
        ("member", "DELETE /history/runs/R, DELETE /history/runs?q=q&before=9, DELETE /review/queues/Q"),
    ],
)
async def test_a_role_is_refused_what_it_does_not_allow(store, client_for, role, refused):
    run, queue = keep(store, "q", author="ana"), make_queue(store)
    for method, path in map(str.split, refused.split(", ")):
        with pytest.raises(ForbiddenError):
            await client_for("ana", role).request(method, path.replace("Q", queue.id).replace("R", run.id))


async def test_a_misspelt_filter_deletes_nothing(store, client_for):
    run = keep(store, "q")
    with pytest.raises(InputError, match="tga: unknown key"):
        await client_for("ana", "admin").delete("/history/runs?q=q&tga=old&before=9")
    assert store.get(run.id) == run
