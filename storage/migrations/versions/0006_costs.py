"""How far each answer of a batch is from the reference's. Earlier batches have no such figures."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for column in (
        sa.Column("bits", sa.Integer),
        sa.Column("tokens", sa.Integer),
        sa.Column("top_agreement", sa.Double),
        sa.Column("kl", sa.Double),
        sa.Column("changed", sa.Boolean),
        sa.Column("reference_match", sa.Integer),
        sa.Column("only_quantised", sa.Boolean),
    ):
        op.add_column("batch_marks", column)
