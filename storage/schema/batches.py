"""The tables of batches. A change here needs a migration."""

import sqlalchemy as sa

from storage.schema.runs import metadata
from storage.schema.sentence_text import SentenceText


def _case_key(table: str) -> tuple[sa.schema.SchemaItem, ...]:
    return (
        sa.Column("batch_id", sa.String(32), primary_key=True),
        sa.Column("case_index", sa.Integer, primary_key=True),
        sa.ForeignKeyConstraint(
            ["batch_id", "case_index"], [f"{table}.batch_id", f"{table}.case_index"], ondelete="CASCADE"
        ),
    )


batches = sa.Table(
    "batches",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("created_at", sa.Double, nullable=False, index=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("author", sa.Text, nullable=False),
    sa.Column("plan", sa.JSON, nullable=False),
    sa.Column("reference", sa.Text, nullable=False),
    sa.Column("setup", sa.String(64), nullable=False),
    sa.Column("fingerprint", sa.String(64), nullable=False),
    sa.Column("state", sa.String(16), nullable=False, index=True),
    sa.Column("owner", sa.String(32)),  # the process at work on it, if any
    sa.Column("cases", sa.Integer, nullable=False),
    sa.Column("finished", sa.Integer, nullable=False),
    sa.Column("bad_rows", sa.Integer, nullable=False),
    sa.Column("seconds_left", sa.Double),
    sa.Column("note", SentenceText, nullable=False),
    sa.Column("notes", sa.JSON, nullable=False),
)

cases = sa.Table(
    "batch_cases",
    metadata,
    sa.Column("batch_id", sa.ForeignKey("batches.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("case_index", sa.Integer, primary_key=True),
    sa.Column("label", SentenceText, nullable=False),
    sa.Column("key", sa.String(32)),  # pairs it with the same case in another batch
    sa.Column("problem", SentenceText),  # for a bad row
)

# The cells of a case's row that are not sent, such as its category.
case_columns = sa.Table(
    "batch_case_columns",
    metadata,
    *_case_key("batch_cases"),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)

# Cases still to run. A row is deleted in the transaction that writes its results, so a case counts once.
pending = sa.Table(
    "batch_pending", metadata, *_case_key("batch_cases"), sa.Column("body", sa.LargeBinary, nullable=False)
)

pending_blobs = sa.Table(
    "batch_pending_blobs",
    metadata,
    *_case_key("batch_pending"),
    sa.Column("sha256", sa.ForeignKey("blobs.sha256"), primary_key=True, index=True),
)

# One row for each backend's answer to a case: a CaseResult.
results = sa.Table(
    "batch_marks",
    metadata,
    *_case_key("batch_cases"),
    sa.Column("backend", sa.Text, primary_key=True),
    sa.Column("run_seq", sa.ForeignKey("runs.seq", ondelete="CASCADE"), nullable=False, index=True),
    sa.Column("position", sa.Integer, nullable=False),
    sa.Column("outcome", sa.String(16), nullable=False),
    sa.Column("overall", sa.String(16), nullable=False),
    sa.Column("group", sa.String(16), nullable=False),
    sa.Column("kind", sa.String(16), nullable=False),
    sa.Column("diagnosed", sa.Boolean, nullable=False),
    sa.Column("blames", sa.Text, nullable=False),  # the findings, as JSON
    sa.Column("error", SentenceText, nullable=False),
    sa.Column("engine", sa.Text, nullable=False),
    sa.Column("answer", sa.String(16), nullable=False),
    sa.Column("match", sa.Integer),
    sa.Column("drift_band", sa.Integer),
    sa.Column("first_token", sa.Double),
    sa.Column("seconds", sa.Double),
    sa.Column("bits", sa.Integer),
    sa.Column("tokens", sa.Integer),
    sa.Column("top_agreement", sa.Double),
    sa.Column("kl", sa.Double),
    sa.Column("changed", sa.Boolean),
    sa.Column("reference_match", sa.Integer),
    sa.Column("only_quantised", sa.Boolean),
    sa.Column("rule", sa.String(16)),
    sa.Column("anls", sa.Double),
    sa.Column("read", sa.Text),
    sa.Column("scorer", sa.String(16)),
    sa.Column("scorer_name", sa.Text),
    sa.Column("tolerance", sa.Double),
    sa.Column("expected", sa.String(16)),
    sa.Index("ix_batch_marks_group", "batch_id", "backend", "group"),
)

# A copy of each diagnosed row of `results`, which stays when its run is deleted.
diagnoses = sa.Table(
    "batch_diagnoses",
    metadata,
    *_case_key("batch_cases"),
    sa.Column("backend", sa.Text, primary_key=True),
    sa.Column("group", sa.String(16), nullable=False),
    sa.Column("outcome", sa.String(16), nullable=False),
    sa.Column("blames", sa.Text, nullable=False),
    sa.Column("inferred", sa.Text, nullable=False),  # each cause that its group is taken to have, as <cause>
)
