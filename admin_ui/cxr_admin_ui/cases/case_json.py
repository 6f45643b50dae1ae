"""Cases as the API gives them."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from cxr_admin_ui.cases.case_rows import FIELDS
from cxr_admin_ui.web import documented
from cxr_models.findings import Band
from cxr_node.store.tables import Case, Label, Policy, Score


def described(session: Session, cases: Sequence[Case]) -> list[dict[str, object]]:
    """The documented fields of each, with its findings, labels and thresholds."""
    ids = [case.id for case in cases]
    scores, labels = defaultdict[int, list[Score]](list), defaultdict[int, list[Label]](list)
    for score in session.scalars(select(Score).where(Score.case_id.in_(ids))):
        scores[score.case_id].append(score)
    for label in session.scalars(select(Label).where(Label.case_id.in_(ids))):
        labels[label.case_id].append(label)
    used = select(Policy).where(Policy.id.in_({case.policy_id for case in cases}))
    policies: dict[int | None, Policy] = {each.id: each for each in session.scalars(used)}
    return [_one(c, scores[c.id], labels[c.id], policies.get(c.policy_id)) for c in cases]


def by_network(case: Case) -> dict[str, object]:
    """Each network's scores: by class, and by finding."""
    scores = case.model_scores
    return {"model_scores": scores and documented.network_fields(scores), "network_scores": scores}


def _one(
    case: Case, scores: list[Score], labels: list[Label], policy: Policy | None
) -> dict[str, object]:
    zones, thresholds = case.zones or {}, policy.thresholds if policy else {}
    findings = {
        each.finding: {"score": each.score, "flagged": each.band != Band.LOW, "band": each.band}
        | ({"zone": zones[each.finding]} if each.finding in zones else {})
        for each in scores
        if each.band
    }
    by_class = documented.case_fields(
        documented.with_both({each.finding: each.score for each in scores}),
        {each.finding: each.presence for each in labels},
    )
    return {
        name: by_class[name] if name in by_class else getattr(case, name) for name in FIELDS
    } | {
        "findings": findings,
        "labels": {
            each.finding: {"presence": each.presence, "source": each.source} for each in labels
        },
        "thresholds": {key: each for key, each in thresholds.items() if key in findings},
    }
