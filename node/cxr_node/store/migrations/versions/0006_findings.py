"""Scores, labels, thresholds and heat by finding."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
JSON = sa.JSON(none_as_null=True)

# An old label was one of three classes, which say nothing of any third finding.
PRESENT_IN = {"pneumonia": "'pneumonia', 'covid19'", "covid19": "'covid19'"}


def upgrade() -> None:
    on_sqlite = op.get_bind().dialect.name == "sqlite"
    _table_by_finding(
        "scores", sa.Column("score", sa.Double(), nullable=False), sa.Column("band", sa.String(16))
    )
    _table_by_finding(
        "labels",
        sa.Column("presence", sa.String(16), nullable=False),
        sa.Column("source", sa.String(16), nullable=False),
    )
    op.add_column("cases", sa.Column("child", sa.Boolean()))
    op.add_column("cases", sa.Column("zones", JSON))
    op.add_column("validations", sa.Column("thresholds", JSON))
    op.add_column("validations", sa.Column("baseline_thresholds", JSON))
    # A default fills every row without writing any, which spares the heat maps a rewrite.
    for table, name, kind, default in (
        ("heat_maps", "finding", sa.Text(), "pneumonia"),
        ("policies", "thresholds", JSON, "{}"),
        ("reviews", "labels", JSON, "{}"),
    ):
        op.add_column(table, sa.Column(name, kind, nullable=False, server_default=default))
        if not on_sqlite:
            op.alter_column(table, name, server_default=None)

    _move_thresholds()
    _move_scores(on_sqlite)
    _move_labels(on_sqlite)
    for table, *columns in (
        ("cases", "pneumonia_score", "covid19_score", "label"),
        ("policies", "flag_threshold", "covid19_threshold"),
        ("reviews", "label"),
    ):
        for column in columns:
            op.drop_column(table, column)


def _table_by_finding(name: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        name,
        sa.Column("case_id", INTEGER, nullable=False),
        sa.Column("finding", sa.Text(), nullable=False),
        *columns,
        sa.ForeignKeyConstraint(["case_id"], ["cases.id"], name=op.f(f"fk_{name}_case_id")),
        sa.PrimaryKeyConstraint("case_id", "finding", name=op.f(f"pk_{name}")),
        sqlite_with_rowid=False,
    )


def _move_thresholds() -> None:
    policies = sa.table("policies", sa.column("id"), sa.column("thresholds", JSON))
    old = sa.text("SELECT id, flag_threshold, covid19_threshold FROM policies")
    for number, *flags in op.get_bind().execute(old).all():
        thresholds = {
            key: {"flag": flag, "high": round((1 + flag) / 2, 4), "enabled": True}
            for key, flag in zip(("pneumonia", "covid19"), flags, strict=True)
        }
        op.execute(policies.update().where(policies.c.id == number).values(thresholds=thresholds))
    for column, version in (
        ("thresholds", "model_version"),
        ("baseline_thresholds", "baseline_version"),
    ):
        op.execute(f"""
            UPDATE validations SET {column} = (
                SELECT thresholds FROM policies
                WHERE policies.model_version = validations.{version} AND policies.id = (
                    SELECT max(id) FROM policies AS p WHERE p.created_at <= validations.created_at
                )
            )""")


def _move_scores(on_sqlite: bool) -> None:
    """Old scores were shares of three classes. A version with two gave covid19 a zero."""
    least, record, records = (
        ("min", "json_object", "json_group_object")
        if on_sqlite
        else ("least", "json_build_object", "json_object_agg")
    )

    def number(document: str, *path: str) -> str:
        if on_sqlite:
            return f"json_extract({document}, '$.{'.'.join(path)}')"
        return f"CAST({document} #>> '{{{','.join(path)}}}' AS double precision)"

    own_kind = number("value", "covid19")
    own = f"'pneumonia', {least}(1.0, {number('value', 'pneumonia')} + {own_kind})"
    # That the pixels showed a child was not stored. It shows where a likely covid19 was not named.
    op.execute(f"""
        UPDATE cases SET
            child = finding <> 'covid19' AND (
                coalesce(age_years < 18, FALSE) OR flagged AND EXISTS (
                    SELECT 1 FROM policies WHERE policies.id = policy_id AND covid19_threshold < 1
                    AND covid19_score >= covid19_threshold AND covid19_score > 0
                )
            ),
            model_scores = (
                SELECT {records}(key, CASE WHEN covid19_score > 0
                    THEN {record}({own}, 'covid19', {own_kind}) ELSE {record}({own}) END)
                FROM json_each(model_scores)
            )
        WHERE pneumonia_score IS NOT NULL""")
    for key, score, applies, flagged, scored in (
        ("pneumonia", f"{least}(1.0, pneumonia_score + covid19_score)", "TRUE", "flagged", ">="),
        ("covid19", "covid19_score", "NOT child", "finding = 'covid19'", ">"),
    ):
        op.execute(f"""
            INSERT INTO scores (case_id, finding, score, band)
            SELECT cases.id, '{key}', {score}, CASE
                WHEN NOT ({applies}) THEN NULL
                WHEN NOT ({flagged}) THEN 'low'
                WHEN {score} >= {number("thresholds", key, "high")} THEN 'high'
                ELSE 'borderline' END
            FROM cases LEFT JOIN policies ON policies.id = policy_id
            WHERE covid19_score {scored} 0""")


def _move_labels(on_sqlite: bool) -> None:
    presence = {
        key: f"CASE WHEN label IN ({names}) THEN 'present' WHEN label IS NOT NULL THEN 'absent' END"
        for key, names in PRESENT_IN.items()
    }
    pairs = ", ".join(f"'{key}', {value}" for key, value in presence.items())
    record = "json_object" if on_sqlite else "json_build_object"
    op.execute(f"UPDATE reviews SET labels = {record}({pairs})")
    for key, value in presence.items():
        op.execute(f"""
            INSERT INTO labels (case_id, finding, presence, source)
            SELECT id, '{key}', {value}, CASE (
                SELECT comment FROM reviews WHERE case_id = cases.id ORDER BY id DESC LIMIT 1
            ) WHEN 'Imported from a file' THEN 'import' ELSE 'review' END
            FROM cases WHERE label IS NOT NULL""")
