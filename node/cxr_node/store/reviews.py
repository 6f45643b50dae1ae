"""The true labels of cases, given one by one or by accession number."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.orm import Session

from cxr_node.faults import SetupError
from cxr_node.status import Status
from cxr_node.store import audit
from cxr_node.store.admin_tables import Review
from cxr_node.store.database import Database
from cxr_node.store.tables import Case

# What may be a frontal chest. The lateral of the same accession must not take its label.
LABELLABLE = (Status.QUEUED, Status.ANALYSED, Status.DECLINED)
MOST_IMPORTED = 20_000
_BATCH = 20  # Small, since receiving waits while a batch is written.


@dataclass
class Import:
    labelled: int = 0
    unchanged: int = 0
    skipped: dict[str, str] = field(default_factory=dict)  #: why, by accession number


def review(session: Session, actor: str, case_id: int, label: str | None, comment: str) -> None:
    """Set a case's label, or with None withdraw it."""
    case = session.get_one(Case, case_id, with_for_update=True)
    if label and case.status not in LABELLABLE:
        raise SetupError(f"case {case_id} is {case.status}, so it cannot take a label")
    _set_label(session, actor, case, label, comment)


def reviews_of(session: Session, case_id: int) -> list[Review]:
    """A case's reviews, newest first."""
    return list(session.scalars(select(Review).filter_by(case_id=case_id).order_by(-Review.id)))


def import_labels(db: Database, actor: str, labels: Mapping[str, str], *, replace: bool) -> Import:
    """Label the frontal images of each accession. A different label stays unless `replace`."""
    if not labels:
        raise SetupError("the file has no rows below its header")
    if len(labels) > MOST_IMPORTED:
        raise SetupError(f"a file may hold {MOST_IMPORTED:,} labels; this has {len(labels):,}")
    report, accessions = Import(), list(labels)
    for start in range(0, len(accessions), _BATCH):
        batch = accessions[start : start + _BATCH]
        matching = select(Case).where(Case.accession.in_(batch), Case.status.in_(LABELLABLE))
        with db.write(durable=False) as session:
            studies = defaultdict(list)
            for case in session.scalars(matching.order_by(Case.id).with_for_update()):
                studies[case.accession].append(case)
            for accession in batch:
                cases, label = studies[accession], labels[accession]
                if obstacle := _obstacle(cases, label, replace):
                    report.skipped[accession] = obstacle
                    continue
                changing = [case for case in cases if case.label != label]
                for case in changing:
                    _set_label(session, actor, case, label, "Imported from a file")
                report.labelled += len(changing)
                report.unchanged += len(cases) - len(changing)
    with db.write() as session:
        counts = {"labelled": report.labelled, "skipped": len(report.skipped)}
        audit.record(session, actor, "labels imported", rows=len(labels), **counts)
    return report


def _obstacle(cases: list[Case], label: str, replace: bool) -> str | None:
    if not cases:
        return "no frontal chest has this accession number"
    if len({(case.patient_id, case.issuer) for case in cases}) > 1:
        return "more than one patient has this accession number"
    if not replace and any(case.label not in (None, label) for case in cases):
        return "it has a different label already"
    return None


def _set_label(session: Session, actor: str, case: Case, label: str | None, comment: str) -> None:
    before, case.label = case.label, label
    session.add(Review(case_id=case.id, actor=actor, label=label, comment=comment))
    # Not the comment, which may name the patient.
    changed = {"before": {"label": before}, "after": {"label": label}}
    audit.record(session, actor, "reviewed", case.id, **changed)
