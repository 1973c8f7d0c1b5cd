"""Writing a run's row in the search index."""

from collections.abc import Iterator

import sqlalchemy as sa

from storage.runs.rows import engine_of, model_of
from storage.schema.batches import batches
from storage.schema.history import notes, run_search, tags
from storage.schema.runs import runs
from storage.search.terms import facet, folded, terms_of
from vlmdiff.runs.history import RunFilter
from vlmdiff.runs.whereabouts import whereabouts_of
from vlmdiff.schema.run import Run

_SEQ = sa.bindparam("seq", type_=sa.Integer)
_KNOWN = sa.union_all(
    sa.select(sa.literal("tag"), tags.c.tag).where(tags.c.run_seq == _SEQ),
    sa.select(sa.literal("note"), notes.c.text).where(notes.c.run_seq == _SEQ),
    # A run of an earlier release does not hold its batch's name.
    sa.select(sa.literal("batch"), batches.c.name).where(batches.c.id == runs.c.batch_id, runs.c.seq == _SEQ),
    sa.select(sa.literal("indexed"), sa.literal("")).where(run_search.c.run_seq == _SEQ),
)


def index_run(connection: sa.Connection, seq: int, run: Run) -> None:
    """The caller has locked the run."""
    known = connection.execute(_KNOWN, {"seq": seq}).all()
    tagged = [text for kind, text in known if kind == "tag"]
    row = search_row(run, tagged, [text for kind, text in known if kind in ("note", "batch")])
    if any(kind == "indexed" for kind, _ in known):
        connection.execute(run_search.update().where(run_search.c.run_seq == seq), row)
    else:
        connection.execute(run_search.insert(), {"run_seq": seq, **row})


def search_row(run: Run, tagged: list[str], noted: list[str]) -> dict[str, str]:
    text = "\n".join(folded(each) for each in dict.fromkeys([*_texts(run), *tagged, *noted]) if each)
    facets = {facet(*parts) for parts in _facets(run)} | {facet("tag", tag) for tag in tagged}
    return {"terms": " ".join(sorted(terms_of(text) | facets)), "text": text}


def _texts(run: Run) -> Iterator[str]:
    yield from (run.id, run.origin.batch_name, run.origin.expected or "", *run.origin.also_accepted)
    yield "/v1/chat/completions" if run.origin.answered_by else ""
    for message in run.request.conversation.messages:
        yield from (part.text if part.type == "text" else part.name for part in message.parts)
        yield from (*message.by_column.values(), *message.beside_content)
    for result in run.results:
        yield from (result.said, result.reasoning)
    remarks = [result.error for result in run.results if result.error]
    remarks += [finding.summary for finding in run.findings]
    if remarks:  # A visitor searches these too, and could spell out an address word by word.
        yield from map(whereabouts_of(run).hide, remarks)


def _facets(run: Run) -> Iterator[tuple[str, ...]]:
    yield "person", run.origin.author
    yield "batch", run.origin.batch_id or ""
    yield "verdict", "", run.verdict
    for result in run.results:
        yield "backend", result.backend
        yield "engine", engine_of(result) or ""
        yield "model", model_of(result) or ""
        yield "verdict", result.backend, result.verdict or ""
        if result.status not in ("ok", "running"):
            yield from (("verdict", column, "error") for column in ("", result.backend))
    for finding in run.findings:
        yield from (("cause", column, finding.cause) for column in ("", finding.backend))


def wanted_facets(wanted: RunFilter) -> set[str]:
    """The terms that `_facets` gives every run that matches."""
    given = wanted.in_use()
    plain = given.keys() & {"person", "batch", "backend", "engine", "model", "tag"}
    of_column = given.keys() & {"verdict", "cause"}
    return {facet(key, given[key]) for key in plain} | {
        facet(key, wanted.backend or "", given[key]) for key in of_column
    }
