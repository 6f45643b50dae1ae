"""Counts of refused and aborted associations."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    key = ("outcome", "caller", "address", "reason")
    op.create_table(
        "refused_associations",
        *(sa.Column(name, sa.Text(), nullable=False) for name in key),
        sa.Column("times", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("last_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint(*key, name=op.f("pk_refused_associations")),
    )
