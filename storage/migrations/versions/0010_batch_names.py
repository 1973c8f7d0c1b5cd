"""A batch's name joins the words by which its runs are found."""

import sqlalchemy as sa
from alembic import op

from storage.search.terms import folded, terms_of

revision = "0010"
down_revision = "0009"

_ADD = sa.text(
    "UPDATE run_search SET terms = terms || :terms, text = text || :line"
    " WHERE run_seq IN (SELECT seq FROM runs WHERE batch_id = :batch)"
)


def upgrade() -> None:
    connection = op.get_bind()
    for batch, name in connection.execute(sa.text("SELECT id, name FROM batches")).all():
        terms = "".join(f" {term}" for term in sorted(terms_of(folded(name))))
        connection.execute(_ADD, {"terms": terms, "line": f"\n{folded(name)}", "batch": batch})
