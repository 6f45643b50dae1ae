"""What lists and charts of cases read: running counts, and columns to filter and search by."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from cxr_node.store.search_names import search_names
from cxr_node.store.tables import UtcDateTime

revision = "0007"
down_revision = "0006"

INTEGER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
SPANS = (1, 7, 10_000_000)
NAMES = ("search_name", "search_name_2", "search_name_3")
# The columns that cases are counted by, each with its type and what stands for NULL.
COUNTED: dict[str, tuple[Any, str]] = {
    "backfilled": (sa.Boolean(), "FALSE"),
    "status": (sa.String(16), "''"),
    "flagged": (sa.Boolean(), "FALSE"),
    "labelled_as": (sa.Text(), "''"),
    "flags": (sa.Text(), "''"),
    "models_disagree": (sa.Boolean(), "FALSE"),
    "model_version": (sa.Text(), "''"),
    "caller": (sa.Text(), "''"),
    "device": (sa.Text(), "''"),
}
KEY = ", ".join(("span", "day", *COUNTED))


def upgrade() -> None:
    op.add_column("scores", sa.Column("urgent", sa.Boolean(), nullable=False, server_default="1"))
    op.add_column("cases", sa.Column("day", INTEGER, nullable=False, server_default="0"))
    for name in ("flags", "labelled_as"):
        op.add_column("cases", sa.Column(name, sa.Text(), nullable=False, server_default=""))
    for name in NAMES:
        op.add_column("cases", sa.Column(name, sa.Text()))
    op.create_table(
        "case_counts",
        sa.Column("span", INTEGER, nullable=False),
        sa.Column("day", INTEGER, nullable=False),
        *(sa.Column(name, kind, nullable=False) for name, (kind, _) in COUNTED.items()),
        sa.Column("cases", INTEGER, nullable=False),
        sa.Column("last_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint(*KEY.split(", "), name=op.f("pk_case_counts")),
        sqlite_with_rowid=False,
    )
    op.drop_index("ix_cases_folded_name", "cases")
    _fill_days_and_names()
    op.execute(_summarise("flagged OR id IN (SELECT case_id FROM labels)"))
    for statement in count_every_case():
        op.execute(statement)
    _create_indexes()
    _create_triggers()


def count_every_case() -> list[str]:
    """The statements that fill an empty `case_counts`: the days from cases, the rest from those."""
    groups = ", ".join(str(place) for place in range(2, len(COUNTED) + 3))
    sources = [
        ("cases", "count(*), max(received_at)", "TRUE"),
        *(("case_counts", "sum(cases), max(last_at)", f"span = {span}") for span in SPANS[:-1]),
    ]
    return [
        f"INSERT INTO case_counts SELECT {_key_of(table, span)}, {totals} "
        f"FROM {table} WHERE {which} GROUP BY {groups}"
        for span, (table, totals, which) in zip(SPANS, sources, strict=True)
    ]


def _on_sqlite() -> bool:
    return op.get_bind().dialect.name == "sqlite"


def _fill_days_and_names() -> None:
    read = sa.text(
        "SELECT id, received_at, patient_name FROM cases WHERE id > :done ORDER BY id LIMIT 5000"
    ).columns(received_at=UtcDateTime)
    changes = ", ".join(f"{name} = :{name}" for name in ("day", *NAMES))
    write, done = sa.text(f"UPDATE cases SET {changes} WHERE id = :id"), 0
    while rows := op.get_bind().execute(read, {"done": done}).all():
        values = [
            {"id": number, "day": received_at.astimezone().toordinal()}
            | dict(zip(NAMES, search_names(name), strict=True))
            for number, received_at, name in rows
        ]
        op.get_bind().execute(write, values)
        done = rows[-1].id


def _create_indexes() -> None:
    def create(name: str, columns: str, where: str = "") -> None:
        op.execute(f"CREATE INDEX ix_cases_{name} ON cases ({columns}) {where}")

    create("listed", f"day, {', '.join(reversed(COUNTED))}, id")
    create("labelled", "model_version, day, id", "WHERE labelled_as <> ''")
    for name in NAMES:
        by_bytes = "" if _on_sqlite() else " text_pattern_ops"
        create(name, name + by_bytes, f"WHERE {name} IS NOT NULL")
    for name in ("patient_id", "accession"):
        create(f"lower_{name}", f"lower({name})")
    op.create_index("ix_labels_finding_presence", "labels", ["finding", "presence"])


def _create_triggers() -> None:
    for table, event, row, when in (
        ("labels", "INSERT", "NEW", "TRUE"),
        ("labels", "UPDATE", "NEW", "TRUE"),
        ("labels", "DELETE", "OLD", "TRUE"),
        ("scores", "INSERT", "NEW", f"NEW.band <> 'low' OR {_has_labels('NEW.case_id')}"),
        ("scores", "DELETE", "OLD", "TRUE"),
    ):
        _trigger(table, event, when, [_summarise(f"id = {row}.case_id")])
    add = [
        f"INSERT INTO case_counts VALUES ({_key_of('NEW', span)}, 1, NEW.received_at) "
        f"ON CONFLICT ({KEY}) DO UPDATE SET cases = case_counts.cases + 1, last_at = "
        f"{'max' if _on_sqlite() else 'greatest'}(case_counts.last_at, excluded.last_at)"
        for span in SPANS
    ]
    remove = [
        statement.format(f"({KEY}) = ({_key_of('OLD', span)})")
        for span in SPANS
        for statement in (
            "UPDATE case_counts SET cases = cases - 1 WHERE {}",
            "DELETE FROM case_counts WHERE {} AND cases = 0",
        )
    ]
    moved = f"({_key_of('OLD', 1)}) <> ({_key_of('NEW', 1)})"
    _trigger("cases", "INSERT", "TRUE", add)
    _trigger("cases", f"UPDATE OF day, {', '.join(COUNTED)}", moved, remove + add)
    _trigger("cases", "DELETE", "TRUE", remove)


def _trigger(table: str, event: str, when: str, statements: list[str]) -> None:
    name, body = f"{table}_after_{event.split()[0].lower()}", "; ".join(statements)
    head = f"TRIGGER {name} AFTER {event} ON {table}"
    if _on_sqlite():
        op.execute(f"CREATE {head} WHEN {when} BEGIN {body}; END")
        return
    op.execute(
        f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS "
        f"$$ BEGIN IF {when} THEN {body}; END IF; RETURN NULL; END $$"
    )
    if table == "cases":
        # Writers share the rows of counts. By its commit each holds the head of the audit chain,
        # so counting then cannot deadlock.
        head = f"CONSTRAINT {head} INITIALLY DEFERRED"
    op.execute(f"CREATE {head} FOR EACH ROW EXECUTE FUNCTION {name}()")


def _key_of(row: str, span: int) -> str:
    values = (f"coalesce({row}.{name}, {null})" for name, (_, null) in COUNTED.items())
    return ", ".join((str(span), f"{row}.day - ({row}.day - 1) % {span}", *values))


def _has_labels(case_id: str) -> str:
    return f"EXISTS (SELECT 1 FROM labels WHERE labels.case_id = {case_id})"


def _summarise(which: str) -> str:
    """Set `flags` and `labelled_as`, which the Case table describes."""
    return f"""
        UPDATE cases SET
            flags = coalesce((
                SELECT {"group_concat" if _on_sqlite() else "string_agg"}(finding, ' ')
                FROM scores WHERE case_id = cases.id AND band <> 'low'
            ), ''),
            labelled_as = CASE WHEN NOT {_has_labels("cases.id")} THEN '' ELSE (
                SELECT CASE max(CASE
                    WHEN presence = 'present' THEN 3
                    WHEN presence = 'absent' THEN 1
                    WHEN presence = 'uncertain' OR band <> 'low' THEN 2
                END) WHEN 3 THEN 'present' WHEN 1 THEN 'absent' ELSE 'uncertain' END
                FROM scores LEFT JOIN labels USING (case_id, finding)
                WHERE case_id = cases.id AND urgent AND band IS NOT NULL
            ) END
        WHERE {which}"""
