"""The diagnoses of a batch's representatives. They outlive their runs, since like cases rest on them."""

import sqlalchemy as sa

from storage.batches.rows import FINDINGS
from storage.schema.batches import diagnoses, results
from vlmdiff.batches.store import ResultCount
from vlmdiff.schema.run import Run


def index_diagnosis(connection: sa.Connection, seq: int, run: Run) -> None:
    """Call it after `index_results`. A group's causes are inferred while all its diagnoses agree."""
    if not (run.origin.batch_id and run.state == "done" and run.diagnosis.depth == "full"):
        return
    kept = results.c["batch_id", "case_index", "backend", "group", "outcome", "blames"]
    for row in connection.execute(sa.select(*kept).where(results.c.run_seq == seq)).all():
        group = {"batch_id": row.batch_id, "backend": row.backend, "group": row.group}
        connection.execute(diagnoses.delete().filter_by(**group, case_index=row.case_index))
        connection.execute(diagnoses.insert().values(**row._mapping, inferred=""))
        found = connection.scalars(sa.select(diagnoses.c.blames).filter_by(**group))
        first, *others = {frozenset((f.cause, f.key) for f in FINDINGS.validate_json(one)) for one in found}
        causes = [] if others else sorted({cause for cause, _ in first})
        inferred = "".join(f"<{cause}>" for cause in causes)
        connection.execute(diagnoses.update().filter_by(**group).values(inferred=inferred))


def of_deleted_runs(connection: sa.Connection, batch_id: str) -> list[ResultCount]:
    """Each counts no case, and has no run."""
    same = (results.c[name] == diagnoses.c[name] for name in ("batch_id", "case_index", "backend"))
    query = sa.select(diagnoses).where(diagnoses.c.batch_id == batch_id, ~sa.exists().where(*same))
    gone = {"kind": "", "diagnosed": True, "count": 0, "run_id": ""}
    return [
        ResultCount.model_validate(
            {"backend": row.backend, "group": row.group, "outcome": row.outcome}
            | {"findings": FINDINGS.validate_json(row.blames), **gone}
        )
        for row in connection.execute(query.order_by(diagnoses.c.case_index))
    ]
