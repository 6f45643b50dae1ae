"""How many cases there are of each kind, so that no count has to read the cases themselves.

Triggers, which migration 0007 creates, keep this table and each case's `flags` and `labelled_as`
in step with every write, in its own transaction.
"""

from datetime import date, datetime
from enum import IntEnum

from sqlalchemy import ColumnElement, Index, and_, func, literal_column
from sqlalchemy.orm import Mapped, mapped_column

from cxr_node.status import Status
from cxr_node.store.tables import Case, Label, Table

#: Written out, since a planner uses a partial index only for the very same condition.
HAS_LABEL = Case.labelled_as != literal_column("''")
SEARCH_NAMES = (Case.search_name, Case.search_name_2, Case.search_name_3)

# It holds every column that is counted, so that a filter reads no row that does not match.
Index(
    "ix_cases_listed",
    *(Case.day, Case.device, Case.caller, Case.model_version, Case.models_disagree, Case.flags),
    *(Case.labelled_as, Case.flagged, Case.status, Case.backfilled, Case.id),
)
Index(
    "ix_cases_labelled",
    *(Case.model_version, Case.day, Case.id),
    sqlite_where=HAS_LABEL,
    postgresql_where=HAS_LABEL,
)
Index("ix_cases_lower_patient_id", func.lower(Case.patient_id))
Index("ix_cases_lower_accession", func.lower(Case.accession))
Index("ix_labels_finding_presence", Label.finding, Label.presence)
for _name in SEARCH_NAMES:
    Index(
        f"ix_cases_{_name.key}",
        _name,
        sqlite_where=_name.is_not(None),
        postgresql_where=_name.is_not(None),
        postgresql_ops={_name.key: "text_pattern_ops"},
    )


class Span(IntEnum):
    """Each case is counted once in a period of each of these lengths, in days."""

    DAY = 1
    WEEK = 7  # From Monday.
    EVER = 10_000_000


class CaseCount(Table):
    """The cases of one period that agree in these columns. NULL is counted as false or empty."""

    __tablename__ = "case_counts"
    __table_args__ = ({"sqlite_with_rowid": False},)

    span: Mapped[int] = mapped_column(primary_key=True)
    day: Mapped[int] = mapped_column(primary_key=True)  # The period's first, as in Case.day.
    backfilled: Mapped[bool] = mapped_column(primary_key=True)
    status: Mapped[Status] = mapped_column(primary_key=True)
    flagged: Mapped[bool] = mapped_column(primary_key=True)
    labelled_as: Mapped[str] = mapped_column(primary_key=True)
    flags: Mapped[str] = mapped_column(primary_key=True)
    models_disagree: Mapped[bool] = mapped_column(primary_key=True)
    model_version: Mapped[str] = mapped_column(primary_key=True)
    caller: Mapped[str] = mapped_column(primary_key=True)
    device: Mapped[str] = mapped_column(primary_key=True)
    cases: Mapped[int]
    last_at: Mapped[datetime]  # The latest receipt.


def counts_between(first_day: int, last_day: int) -> list[ColumnElement[bool]]:
    """Runs of rows that together count each case of these days once. Both days are included."""
    start, stop = first_day, last_day + 1
    if start <= 1 and stop > date.max.toordinal():
        return [CaseCount.span == Span.EVER]
    first_monday, last_monday = start + (1 - start) % 7, stop - (stop - 1) % 7
    ranges = [(Span.DAY, start, stop)]
    if first_monday < last_monday:
        weeks = Span.WEEK, first_monday, last_monday
        ranges = [(Span.DAY, start, first_monday), weeks, (Span.DAY, last_monday, stop)]
    return [
        and_(CaseCount.span == span, CaseCount.day >= low, CaseCount.day < high)
        for span, low, high in ranges
        if low < high
    ]
