"""What a list and its export show of each case's findings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from cxr_admin_ui.cases.case_list import Listing
from cxr_admin_ui.web import documented
from cxr_models.findings import Assessment, Band, Finding, Presence
from cxr_node.store.database import Database
from cxr_node.store.tables import Case, Label, Policy, Score

#: The documented fields of a case, in the order of the CSV file.
FIELDS = (
    *("id", "received_at", "caller", "device", "patient_name", "patient_id", "issuer"),
    *("accession", "study_uid", "sop_instance_uid", "study_date", "view", "sex", "age_years"),
    *("status", "reason", "flagged", "finding", *documented.CASE_FIELDS[:2]),
    *("models_disagree", "model_version", documented.CASE_FIELDS[2], "backfilled"),
)
_BY_FINDING = ("score", "threshold", "band", "label")
_BATCH = 1000


@dataclass
class ByFinding:
    """Of one case. A finding that was not looked for has no score here, as in its results."""

    scores: dict[str, float] = field(default_factory=dict)
    bands: dict[str, Band] = field(default_factory=dict)
    labels: dict[str, Presence] = field(default_factory=dict)

    def ranked(self, findings: Sequence[Finding]) -> list[Assessment]:
        """The flagged findings by urgency, then the others that raise priority by their score."""
        own = [
            Assessment(f, self.scores[f.key], self.bands[f.key])
            for f in findings
            if f.key in self.scores
        ]
        flagged = sorted((each for each in own if each.flagged), key=lambda a: -a.finding.urgency)
        rest = (a for a in own if not a.flagged and a.finding.urgency and not a.finding.parent)
        return flagged + sorted(rest, key=lambda each: -each.score)


def by_finding(session: Session, ids: Sequence[int]) -> defaultdict[int, ByFinding]:
    """The scores, bands and labels of these cases."""
    found, run = defaultdict[int, ByFinding](ByFinding), session.connection().execute
    scores = select(Score.case_id, Score.finding, Score.score, Score.band)
    for number, key, score, band in run(scores.where(Score.case_id.in_(ids))):
        if band:
            found[number].scores[key], found[number].bands[key] = score, band
    labels = select(Label.case_id, Label.finding, Label.presence).where(Label.case_id.in_(ids))
    for number, key, presence in run(labels):
        found[number].labels[key] = presence
    return found


def header(keys: Sequence[str]) -> list[str]:
    """The columns of the export: the documented ones, then four for each finding."""
    return [*FIELDS, *(f"{name}_{key}" for key in keys for name in _BY_FINDING)]


def rows(db: Database, listing: Listing, keys: Sequence[str]) -> Iterator[list[object]]:
    """Every case of a list, read a batch at a time, with the thresholds that it was read at."""
    stored = [getattr(Case, name) for name in FIELDS if name not in documented.CASE_FIELDS]
    after: int | None = None
    while True:
        with db.read() as session:
            query = listing.first(_BATCH, after).with_only_columns(
                *stored, Case.day, Case.policy_id
            )
            cases: Sequence[Any] = session.connection().execute(query).all()
            details = by_finding(session, [case.id for case in cases])
            used = Policy.id.in_({case.policy_id for case in cases})
            policies = dict(session.execute(select(Policy.id, Policy.thresholds).where(used)).all())
        for case in cases:
            own, thresholds = details[case.id], policies.get(case.policy_id, {})
            values = case._asdict() | documented.case_fields(own.scores, own.labels)
            row = [values[name] for name in FIELDS]
            for key in keys:
                least = thresholds[key].flag if key in own.scores and key in thresholds else None
                row += own.scores.get(key), least, own.bands.get(key), own.labels.get(key)
            yield row
        if len(cases) < _BATCH:
            return
        after = listing.key_of(cases[-1])
