"""Batches, cases and results as rows, and back. These functions work inside the caller's transaction."""

import zlib
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from pydantic import TypeAdapter

from storage.runs.rows import without_nul
from storage.schema.batches import batches, pending, pending_blobs, results
from storage.schema.runs import owners
from vlmdiff.batches.batch import Batch
from vlmdiff.batches.cases import Case
from vlmdiff.batches.results import CaseFinding, CaseResult, results_of
from vlmdiff.batches.scores import Scored
from vlmdiff.schema.run import Run
from vlmdiff.values import STORED

FINDINGS = TypeAdapter(tuple[CaseFinding, ...])
ATTENDED = sa.exists().where(owners.c.id == batches.c.owner)


def read_batches(connection: sa.Connection, where: Any, limit: int | None, offset: int = 0) -> list[Batch]:
    query = sa.select(batches, ATTENDED.label("attended")).where(where).order_by(batches.c.created_at.desc())
    rows = connection.execute(query.limit(limit).offset(offset)).mappings()
    return [
        Batch.model_validate(
            {name: row[name] for name in Batch.model_fields}
            | {"created_at": datetime.fromtimestamp(row["created_at"], UTC)}
        )
        for row in rows
    ]


def batch_columns(batch: Batch) -> dict[str, Any]:
    own = {"created_at": batch.created_at.timestamp(), "note": batch.note}
    return batch.model_dump(mode="json", exclude={"attended"}, context=STORED) | own


def add_pending(connection: sa.Connection, batch_id: str, cases: Sequence[tuple[int, Case]]) -> None:
    bodies = [
        {"case_index": i, "body": zlib.compress(case.model_dump_json(context=STORED).encode(), 1)}
        for i, case in cases
    ]
    links = [{"case_index": i, "sha256": name} for i, case in cases for name in case.blob_names()]
    for table, values in ((pending, bodies), (pending_blobs, links)):
        if values:
            connection.execute(table.insert().values(batch_id=batch_id), values)


def read_case(body: bytes) -> Case:
    return Case.model_validate_json(zlib.decompress(body))


def score_columns(score: Scored) -> dict[str, Any]:
    texts = {"read": score.read, "scorer_name": score.scorer_name}
    clean = {name: text and without_nul(text) for name, text in texts.items()}
    return score.model_dump(mode="json", include=set(Scored.model_fields)) | clean


def result_columns(result: CaseResult) -> dict[str, Any]:
    return result.model_dump(mode="json", exclude={"findings"}) | {
        **score_columns(result),
        "kind": result.kind,
        "blames": FINDINGS.dump_json(result.findings, context=STORED).decode(),
        "error": without_nul(result.error),
        "engine": without_nul(result.engine),
    }


def read_result(row: sa.RowMapping) -> CaseResult:
    fields = {name: row[name] for name in CaseResult.model_fields if name != "findings"}
    return CaseResult.model_validate(fields | {"findings": FINDINGS.validate_json(row["blames"])})


def index_results(connection: sa.Connection, seq: int, run: Run) -> None:
    """Keep a batch's summary in step with a later diagnosis. A case keeps its first group, and its scores."""
    if run.origin.batch_id and run.state == "done" and (run.diagnosis.depth == "full" or run.experiments):
        for result in results_of(run):
            row = results.update().where(results.c.run_seq == seq, results.c.backend == result.backend)
            kept = {name: results.c[name] for name in ("group", "reference_match", *Scored.model_fields)}
            connection.execute(row.values(result_columns(result) | kept))
