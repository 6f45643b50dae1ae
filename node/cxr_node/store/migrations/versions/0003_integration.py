"""Messages in the outbox, storage commitment, routing by caller and backfill."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)
JSON = sa.JSON(none_as_null=True)


def upgrade() -> None:
    op.add_column(
        "cases", sa.Column("backfilled", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    op.add_column("cases", sa.Column("later_callers", JSON))
    op.add_column("jobs", sa.Column("served", JSON))
    op.drop_column("jobs", "send_results")
    op.add_column("results", sa.Column("message", sa.LargeBinary()))

    op.add_column("deliveries", sa.Column("study_key", sa.Text()))
    op.add_column("deliveries", sa.Column("commitment_uid", sa.Text()))
    op.add_column(
        "deliveries", sa.Column("commitment_requests", INTEGER, nullable=False, server_default="0")
    )
    op.add_column("deliveries", sa.Column("asked_at", TIME))
    op.add_column("deliveries", sa.Column("committed_at", TIME))
    for columns in (["study_key", "destination"], ["commitment_uid"]):
        present = sa.text(f"{columns[0]} IS NOT NULL")
        op.create_index(
            f"ix_deliveries_{'_'.join(columns)}",
            "deliveries",
            columns,
            unique=True,
            sqlite_where=present,
            postgresql_where=present,
        )

    op.create_table(
        "backfill_studies",
        sa.Column("study_uid", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("requested_at", TIME, nullable=False),
        sa.Column("finished_at", TIME),
        sa.PrimaryKeyConstraint("study_uid", "source", name=op.f("pk_backfill_studies")),
    )
