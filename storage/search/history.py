"""History in SQL."""

import secrets
import time
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from storage.db.database import Database
from storage.runs.deletion import delete_runs, delete_unsent_uploads
from storage.runs.rows import read_run, without_nul
from storage.runs.usage import unsent_bytes
from storage.schema.history import notes, run_search, tags
from storage.schema.runs import runs
from storage.search import listing
from storage.search.excerpts import excerpts_of, patterns_of
from storage.search.index import index_run, search_row
from storage.search.matching import Matching, every_match, matching
from storage.search.terms import parse_search
from vlmdiff.auth.viewer import Viewer
from vlmdiff.errors import BusyError, ForbiddenError, InputError, NotFoundError
from vlmdiff.runs.history import MOST_COUNTED, ListedRun, Listing, RunFilter
from vlmdiff.runs.whereabouts import is_folder
from vlmdiff.sentences import say

PAGE = 25
MOST_PER_RUN = 50
"""The limit on a run's notes, and on its tags."""


def _only_author(viewer: Viewer) -> str | None:
    viewer.require("compare")
    return None if viewer.may("team") else viewer.name


def _visible(connection: sa.Connection, viewer: Viewer, wanted: RunFilter) -> Matching:
    if (author := _only_author(viewer)) is None:
        return matching(connection, wanted)
    # The SQL condition keeps other people's runs out. The `person` filter only lets the index be used.
    if wanted.tag:
        viewer.require("team")
    wanted, own = wanted.replace(person=wanted.person or author), runs.c.author == author
    return matching(connection, wanted, own, runs.c.seq.not_in(_matched_by_notes(connection, wanted, own)))


def _matched_by_notes(connection: sa.Connection, wanted: RunFilter, own: sa.ColumnElement[bool]) -> list[int]:
    """Runs that match only with the team's notes or tags, which a visitor could spell out by searching."""
    if not wanted.q:
        return []
    search = parse_search(wanted.q)
    annotated = sa.or_(*(sa.exists().where(table.c.run_seq == runs.c.seq) for table in (notes, tags)))
    seqs = connection.scalars(matching(connection, wanted, own, annotated).query).all()
    return [seq for seq in seqs if not search.matches(search_row(read_run(connection, seq), [], [])["text"])]


class SqlHistory:
    def __init__(self, database: Database) -> None:
        self.database = database

    def page(
        self, viewer: Viewer, wanted: RunFilter, before: int | None = None, after: int | None = None
    ) -> Listing:
        with self.database.read() as connection:
            found = _visible(connection, viewer, wanted)
            if after is not None:  # the previous page is the one that starts PAGE runs further up
                above = found.take(connection, PAGE + 1, after=after)
                before = above[-1] if len(above) > PAGE else None
            seqs = found.take(connection, PAGE + 1, before)
            listed = listing.listed_runs(connection, seqs[:PAGE])
            if patterns := patterns_of(wanted.q or ""):
                texts = sa.select(runs.c.id, run_search.c.text).join(run_search).where(runs.c.seq.in_(seqs))
                indexed, team = dict(connection.execute(texts).all()), viewer.may("team")
                listed = tuple(
                    replace(r, excerpts=excerpts_of(r, indexed.get(r.id, ""), patterns, team)) for r in listed
                )
            whole = before is None and len(seqs) <= PAGE
            counted = seqs if whole or not wanted.in_use() else found.take(connection, MOST_COUNTED + 1)
            return Listing(
                runs=listed if viewer.may("team") else tuple(replace(r, tags=(), notes=()) for r in listed),
                older=seqs[PAGE - 1] if len(seqs) > PAGE else None,
                newer=before - 1 if before else None,
                count=len(counted) if wanted.in_use() else None,
                before=seqs[0] + 1 if seqs else 0,
            )

    def choices(self, viewer: Viewer) -> dict[str, dict[str, str]]:
        with self.database.read() as connection:
            offered = listing.choices(connection, _only_author(viewer))
        named = {model: title for model, title in offered["model"].items() if not is_folder(model)}
        return offered if viewer.may("team") else offered | {"tag": {}, "model": named}

    def count(self, viewer: Viewer, wanted: RunFilter) -> tuple[int, int]:
        with self.database.read() as connection:
            found = _visible(connection, viewer, wanted).query
            count, last = connection.execute(
                found.with_only_columns(sa.func.count(), sa.func.max(runs.c.seq))
            ).one()
        return count, (last or 0) + 1

    def listed(self, viewer: Viewer, run_id: str) -> ListedRun:
        with self.database.read() as connection:
            run = _row(connection, viewer, run_id, lock=False)
            viewer.require("team")
            return listing.listed_runs(connection, [run.seq])[0]

    def tag(self, viewer: Viewer, run_id: str, tag: str, present: bool) -> ListedRun:
        with self.database.write() as connection:
            seq = _locked(connection, viewer, run_id)
            connection.execute(tags.delete().where(tags.c.run_seq == seq, tags.c.tag == tag))
            if present:
                _add(connection, tags, seq, tag=tag)
            return _changed(connection, seq)

    def add_note(self, viewer: Viewer, run_id: str, text: str) -> ListedRun:
        if not text.strip():
            raise InputError(say("The note is empty."))
        with self.database.write() as connection:
            seq = _locked(connection, viewer, run_id)
            note = {"id": secrets.token_hex(8), "author": viewer.name, "text": without_nul(text)}
            _add(connection, notes, seq, created_at=round(time.time(), 3), **note)
            return _changed(connection, seq)

    def delete_note(self, viewer: Viewer, run_id: str, note_id: str) -> ListedRun:
        with self.database.write() as connection:
            seq = _locked(connection, viewer, run_id)
            this = (notes.c.run_seq == seq) & (notes.c.id == without_nul(note_id))
            author = connection.scalar(sa.select(notes.c.author).where(this))
            if author not in (None, viewer.name) and not viewer.may("manage"):
                raise ForbiddenError(say("Only its author or an admin can delete a note."))
            connection.execute(notes.delete().where(this))
            return _changed(connection, seq)

    def delete(self, viewer: Viewer, run_id: str) -> None:
        with self.database.write() as connection:
            run = _row(connection, viewer, run_id)
        if not viewer.may_delete_runs_by(run.author):
            viewer.require("manage")
        if run.owner and not viewer.may("manage"):  # it counts against their limit until it ends
            raise BusyError(say("This run is still under way. Stop it first."))
        delete_runs(self.database, [run.seq])

    def delete_matching(self, viewer: Viewer, wanted: RunFilter, before: int) -> int:
        viewer.require("manage")
        if not wanted.in_use():
            raise InputError(say("Set a filter first: this would delete every run."))
        return delete_runs(self.database, every_match(self.database, wanted, runs.c.seq < before))

    def unsent_bytes(self, viewer: Viewer) -> int:
        return unsent_bytes(self.database, viewer.name)

    def delete_unsent(self, viewer: Viewer) -> None:
        delete_unsent_uploads(self.database, viewer.name)


def _row(connection: sa.Connection, viewer: Viewer, run_id: str, lock: bool = True) -> Any:
    query = sa.select(runs.c.seq, runs.c.author, runs.c.owner).where(runs.c.id == without_nul(run_id))
    run = connection.execute(query.with_for_update() if lock else query).first()
    if run is None or not viewer.sees_runs_by(run.author):
        raise NotFoundError(say("There is no run {id!r}.", id=run_id[:40]))
    return run


def _locked(connection: sa.Connection, viewer: Viewer, run_id: str) -> int:
    run = _row(connection, viewer, run_id)
    viewer.require("team")  # notes and tags are the team's, even on a visitor's own run
    return int(run.seq)


def _add(connection: sa.Connection, table: sa.Table, seq: int, **values: object) -> None:
    count = connection.execute(sa.select(sa.func.count()).where(table.c.run_seq == seq)).scalar_one()
    if count >= MOST_PER_RUN:
        raise InputError(
            say(
                "A run can have {most} tags. Remove one first."
                if table is tags
                else "A run can have {most} notes. Remove one first.",
                most=MOST_PER_RUN,
            )
        )
    connection.execute(table.insert().values(run_seq=seq, **values))


def _changed(connection: sa.Connection, seq: int) -> ListedRun:
    index_run(connection, seq, read_run(connection, seq))
    return listing.listed_runs(connection, [seq])[0]
