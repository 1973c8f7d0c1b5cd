"""The tables behind History. A change here needs a migration in migrations/versions."""

import sqlalchemy as sa

from storage.schema.runs import metadata, run_key

notes = sa.Table(
    "notes",
    metadata,
    run_key(),
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("author", sa.Text, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
)

tags = sa.Table("tags", metadata, run_key(), sa.Column("tag", sa.Text, primary_key=True, index=True))

# Words and filter values share one inverted index over `terms`, so that any mix of them is one lookup.
# The migration makes it: the FTS5 table run_search_index on SQLite, a GIN index on PostgreSQL.
run_search = sa.Table(
    "run_search",
    metadata,
    run_key(),
    sa.Column("terms", sa.Text, nullable=False),  # separated by spaces
    sa.Column("text", sa.Text, nullable=False),  # folded, for phrases
)

INDEX_NAME = "run_search_index"
