"""A lead's decisions, each answer's scoring rule and ANLS, and the diagnoses that a batch infers from."""

import json
import re
from collections import defaultdict

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("review_items", sa.Column("decision", sa.Text))
    op.add_column("review_items", sa.Column("settled", sa.Boolean, nullable=False, server_default=sa.false()))
    op.add_column("batch_marks", sa.Column("rule", sa.String(16)))
    op.add_column("batch_marks", sa.Column("anls", sa.Double))
    diagnoses = op.create_table(
        "batch_diagnoses",
        sa.Column("batch_id", sa.String(32), primary_key=True),
        sa.Column("case_index", sa.Integer, primary_key=True),
        sa.ForeignKeyConstraint(
            ["batch_id", "case_index"], ["batch_cases.batch_id", "batch_cases.case_index"], ondelete="CASCADE"
        ),
        sa.Column("backend", sa.Text, primary_key=True),
        sa.Column("group", sa.String(16), nullable=False),
        sa.Column("outcome", sa.String(16), nullable=False),
        sa.Column("blames", sa.Text, nullable=False),
        sa.Column("inferred", sa.Text, nullable=False),
    )
    op.create_index("ix_batch_marks_group", "batch_marks", ["batch_id", "backend", "group"])
    diagnosed = (
        'SELECT batch_id, case_index, backend, "group", outcome, blames FROM batch_marks WHERE diagnosed'
    )
    groups = defaultdict(list)
    for row in op.get_bind().execute(sa.text(diagnosed)).mappings():
        groups[row["batch_id"], row["backend"], row["group"]].append(dict(row))
    for rows in groups.values():
        first, *others = {_without_numbers(row["blames"]) for row in rows}
        inferred = "" if others else "".join(f"<{cause}>" for cause in sorted({cause for cause, _ in first}))
        op.bulk_insert(diagnoses, [row | {"inferred": inferred} for row in rows])


def _without_numbers(findings: str) -> frozenset[tuple[str, str]]:
    return frozenset((f["cause"], re.sub(r"\d+([.,]\d+)*", "#", f["summary"])) for f in json.loads(findings))
