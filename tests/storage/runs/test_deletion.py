import pytest
import sqlalchemy as sa

from storage.review.desk import SqlDesk
from storage.runs.deletion import delete_stale_uploads
from storage.schema import runs as tables
from storage.search.history import SqlHistory
from tests.support.stored_runs import found, keep, make_queue, person, png, work_through
from vlmdiff.auth.viewer import LOCAL
from vlmdiff.errors import ForbiddenError, InputError
from vlmdiff.inputs.images import digest
from vlmdiff.runs.history import RunFilter

RED, GREEN, BLUE = png("red"), png("green"), png("blue")


def stored_images(store):
    with store.database.read() as connection:
        return set(map(bytes, connection.scalars(sa.select(tables.blobs.c.data))))


def upload(store, author, *images):
    store.add_upload(author, {digest(image): image for image in images})


def test_deleting_a_run_deletes_only_the_images_that_nothing_else_uses(store):
    upload(store, "ana", RED, GREEN, BLUE)
    upload(store, "bo", BLUE)
    doomed = keep(store, RED, GREEN, BLUE, "doomed", author="ana")
    keep(store, GREEN, "kept", author="ana")
    SqlHistory(store.database).delete(LOCAL, doomed.id)
    assert stored_images(store) == {GREEN, BLUE}
    assert [store.holds_blob("ana", digest(image)) for image in (GREEN, BLUE)] == [True, False]
    assert (found(store), found(store, q="doomed")) == (["kept"], [])


def test_any_table_that_refers_to_an_image_keeps_it(store):
    run = keep(store, RED, GREEN, "q")
    with store.database.write() as connection:
        connection.exec_driver_sql("CREATE TABLE pins (picture VARCHAR(64) REFERENCES blobs (sha256))")
        connection.exec_driver_sql(f"INSERT INTO pins VALUES ('{digest(RED)}')")
    SqlHistory(store.database).delete(LOCAL, run.id)
    assert stored_images(store) == {RED}


def test_a_deleted_run_leaves_no_row_behind(store):
    history, run = SqlHistory(store.database), keep(store, RED, "q", causes=[("prod", "model", "proven")])
    history.tag(LOCAL, run.id, "t", True)
    history.add_note(LOCAL, run.id, "n")
    work_through(SqlDesk(store.database), person("ana"), make_queue(store), "hf")
    history.delete(LOCAL, run.id)
    with store.database.read() as connection:
        filled = {n for n, t in tables.metadata.tables.items() if connection.execute(t.select()).first()}
    assert filled == {"review_queues", "review_bookmarks"}


def test_stale_uploads_go_unless_a_run_uses_them(store):
    upload(store, "ana", RED, GREEN)
    keep(store, GREEN, "q")
    with store.database.write() as connection:
        connection.execute(tables.uploads.update().values(created_at=tables.uploads.c.created_at - 7200))
    upload(store, "ana", BLUE)
    assert delete_stale_uploads(store.database, 3600) == 1
    assert stored_images(store) == {GREEN, BLUE}


def test_deleting_what_matches_spares_runs_logged_since_they_were_counted(store):
    history, wanted = SqlHistory(store.database), RunFilter(batch="b1")
    for number in range(103):
        keep(store, f"case {number}", batch_id="b1")
    keep(store, "other")
    count, before = history.count(LOCAL, wanted)
    keep(store, "late", batch_id="b1")
    with pytest.raises(ForbiddenError):
        history.delete_matching(person("ana", "member"), wanted, before)
    with pytest.raises(InputError, match="every run"):
        history.delete_matching(LOCAL, RunFilter(q=" "), before)
    assert count == history.delete_matching(LOCAL, wanted, before) == 103
    assert found(store) == ["late", "other"]
