"""The true labels of cases, given one by one or by accession number."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.orm import Session

from cxr_models.findings import Finding, Presence, with_implied
from cxr_node.faults import SetupError
from cxr_node.status import Status
from cxr_node.store import audit
from cxr_node.store.admin_tables import Review
from cxr_node.store.database import Database
from cxr_node.store.tables import Case, Label, LabelSource

# What may be a frontal chest. The lateral of the same accession must not take its label.
LABELLABLE = (Status.QUEUED, Status.ANALYSED, Status.DECLINED)
MOST_IMPORTED = 20_000
_IMPORTED = "Imported from a file"
_BATCH = 20  # Small, since receiving waits while a batch is written.

#: By finding. None withdraws a label.
type Changes = Mapping[str, Presence | None]


@dataclass
class Import:
    labelled: int = 0
    unchanged: int = 0
    skipped: dict[str, str] = field(default_factory=dict)  #: why, by accession number


def review(
    session: Session,
    actor: str,
    case_id: int,
    labels: Changes,
    comment: str,
    findings: Sequence[Finding],
) -> None:
    """Set or withdraw these labels of a case, and those that follow among parents and kinds."""
    case = session.get_one(Case, case_id, with_for_update=True)
    if any(labels.values()) and case.status not in LABELLABLE:
        raise SetupError(f"case {case_id} is {case.status}, so it cannot take a label")
    changes = _with_consequences(labels, labels_of(session, case_id), findings)
    _set_labels(session, actor, case_id, changes, comment, LabelSource.REVIEW)


def labels_of(session: Session, case_id: int) -> dict[str, Label]:
    """A case's labels in force, by finding."""
    rows = session.scalars(select(Label).filter_by(case_id=case_id))
    return {label.finding: label for label in rows}


def reviews_of(session: Session, case_id: int) -> list[Review]:
    """A case's reviews, newest first."""
    return list(session.scalars(select(Review).filter_by(case_id=case_id).order_by(-Review.id)))


def import_labels(
    db: Database,
    actor: str,
    labels: Mapping[str, Mapping[str, Presence]],
    *,
    replace: bool,
    findings: Sequence[Finding] = (),
) -> Import:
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
            cases = session.scalars(matching.order_by(Case.id).with_for_update()).all()
            held: dict[int, dict[str, Label]] = {case.id: {} for case in cases}
            for label in session.scalars(select(Label).where(Label.case_id.in_(held))):
                held[label.case_id][label.finding] = label
            for accession in batch:
                study = [case for case in cases if case.accession == accession]
                news = {c.id: _news(labels[accession], held[c.id], findings) for c in study}
                differs = any(new.keys() & held[id].keys() for id, new in news.items())
                if obstacle := _obstacle(study, differs and not replace):
                    report.skipped[accession] = obstacle
                    continue
                for case_id, new in news.items():
                    if new:
                        _set_labels(session, actor, case_id, new, _IMPORTED, LabelSource.IMPORT)
                    report.labelled += bool(new)
                    report.unchanged += not new
    with db.write() as session:
        counts = {"labelled": report.labelled, "skipped": len(report.skipped)}
        audit.record(session, actor, "labels imported", rows=len(labels), **counts)
    return report


def _obstacle(cases: list[Case], conflicts: bool) -> str | None:
    if not cases:
        return "no frontal chest has this accession number"
    if len({(case.patient_id, case.issuer) for case in cases}) > 1:
        return "more than one patient has this accession number"
    return "it has a different label already" if conflicts else None


def _news(given: Changes, held: Mapping[str, Label], findings: Sequence[Finding]) -> Changes:
    changes = _with_consequences(given, held, findings)
    return {key: value for key, value in changes.items() if value != _presence(held, key)}


def _with_consequences(
    given: Changes, held: Mapping[str, Label], findings: Sequence[Finding]
) -> Changes:
    """What is said now overrules whatever it contradicts."""
    try:
        stated = with_implied({key: value for key, value in given.items() if value}, findings)
    except ValueError as error:
        raise SetupError(str(error)) from error
    changes = {**given, **stated}
    for kind, parent in ((each.key, each.parent) for each in findings if each.parent):
        was_ruled_out = _presence(held, parent) is Presence.ABSENT
        if parent not in changes:
            if was_ruled_out and changes.get(kind) is Presence.UNCERTAIN:
                changes[parent] = Presence.UNCERTAIN
            elif was_ruled_out and kind in changes:
                changes[kind] = Presence.ABSENT
        elif kind not in changes and kind in held:
            if was_ruled_out or changes[parent] is None:  # The kind's label rested on its parent's.
                changes[kind] = None
            elif held[kind].presence is Presence.PRESENT:
                changes[kind] = changes[parent]
    return changes


def _presence(held: Mapping[str, Label], key: str) -> Presence | None:
    return held[key].presence if key in held else None


def _set_labels(
    session: Session, actor: str, case_id: int, changes: Changes, comment: str, source: LabelSource
) -> None:
    held = labels_of(session, case_id)
    before = {key: _presence(held, key) for key in changes}
    for key, presence in changes.items():
        if presence:
            label = held.get(key) or Label(case_id=case_id, finding=key)
            label.presence, label.source = presence, source
            session.add(label)
        elif key in held:
            session.delete(held[key])
    session.add(Review(case_id=case_id, actor=actor, labels=dict(changes), comment=comment))
    # Not the comment, which may name the patient.
    audit.record(session, actor, "reviewed", case_id, before=before, after=dict(changes))
