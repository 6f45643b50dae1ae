"""Birth dates, hashes of results, jobs that rebuild results, and when work was scheduled."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("cases", sa.Column("birth_date", sa.Text()))
    op.add_column("results", sa.Column("content_hash", sa.Text()))
    op.add_column(
        "jobs", sa.Column("rebuild", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    for table in ("jobs", "deliveries"):
        op.add_column(table, sa.Column("scheduled_at", sa.DateTime(timezone=True)))
        op.execute(f"UPDATE {table} SET scheduled_at = created_at WHERE due_at IS NOT NULL")
