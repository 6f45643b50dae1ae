"""How an outcome is written to a case's row, and read back."""

import io
from collections.abc import Iterable

import imagecodecs
import numpy as np
from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from cxr_models.findings import Finding, with_thresholds
from cxr_models.reading import Heat, Reading
from cxr_node.store import audit
from cxr_node.store.tables import Case, HeatMaps, Job, Policy, Score, now
from cxr_worker.analysis.outcome import Outcome

ENSEMBLE = "ensemble"
_NETWORK = "network."  # A site may give its network any name. Release 0.1.0 wrote no prefix.
_ADD_SCORES, _ADD_HEAT = insert(Score), insert(HeatMaps)


def apply(session: Session, case: Case, outcome: Outcome, policy: Policy) -> None:
    """Write an outcome to a locked case, in place of any earlier one."""
    run = session.connection().execute
    if case.finished_at:
        run(delete(HeatMaps).where(HeatMaps.case_id == case.id))
        run(delete(Score).where(Score.case_id == case.id))
    case.status, case.reason, case.finished_at = outcome.status, outcome.reason, now()
    case.policy_id, case.model_version = policy.id, policy.model_version
    reading = outcome.reading
    if reading is None:
        case.flagged = case.finding = case.models_disagree = None
        case.child = case.zones = case.model_scores = None
        return
    case.flagged, case.finding, case.child = reading.flagged, reading.finding, reading.child
    case.model_scores, case.zones = dict(reading.network_scores), dict(reading.zones) or None
    case.models_disagree = reading.networks_disagree
    bands = {key: each.band for key, each in reading.assessments.items()}
    urgent = {each.key for each in reading.findings if each.urgency}
    run(
        _ADD_SCORES,
        [
            {"case_id": case.id, "finding": key, "score": score, "band": bands.get(key)}
            | {"urgent": key in urgent}
            for key, score in reading.scores.items()
        ],
    )
    if heat := reading.heat:
        run(_ADD_HEAT, {"case_id": case.id, "finding": heat.finding, "data": _pack(heat)})


def refresh(session: Session, case: Case, outcome: Outcome, policy: Policy) -> None:
    """Apply the outcome of a repeated analysis, but keep the time of the first."""
    finished_at = case.finished_at
    apply(session, case, outcome, policy)
    case.finished_at = finished_at


def summary(case: Case, outcome: Outcome) -> dict[str, object]:
    """What the audit trail keeps of an outcome, since a later analysis overwrites the row."""
    names = ("reason", "flagged", "finding", "model_version", "policy_id")
    kept = {name: value for name in names if (value := getattr(case, name)) is not None}
    if outcome.reading:
        kept["scores"] = {key: each.score for key, each in outcome.reading.assessments.items()}
    return kept


def reanalyse(session: Session, case_id: int, actor: str) -> bool:
    """Queue a case again, for a new set of results. False if its image is gone or it is queued."""
    case = session.get_one(Case, case_id, with_for_update=True)
    if case.image is None or session.scalar(select(Job.id).where(Job.case_id == case_id)):
        return False
    session.add(Job(case_id=case_id))
    audit.record(session, actor, "re-analysis requested", case_id)
    return True


def reading_of(session: Session, case: Case, findings: Iterable[Finding]) -> Reading | None:
    """A case as it was read, less its heat. `findings` are those of its own version."""
    if case.flagged is None:
        return None
    rows = session.execute(select(Score.finding, Score.score).filter_by(case_id=case.id))
    return Reading(
        case.model_version or "",
        with_thresholds(findings, session.get_one(Policy, case.policy_id).thresholds),
        {row.finding: row.score for row in rows},
        case.model_scores or {},
        bool(case.child),
        zones=case.zones or {},
    )


def heat_of(session: Session, case_id: int) -> Heat | None:
    """A case's heat, while it is kept."""
    row = session.get(HeatMaps, case_id)
    if row is None:
        return None
    with np.load(io.BytesIO(imagecodecs.zstd_decode(row.data))) as packed:
        maps = {name: packed[name].astype(np.float32) / 255 for name in packed}
    ensemble = maps.pop(ENSEMBLE)
    return Heat(row.finding, ensemble, {n.removeprefix(_NETWORK): m for n, m in maps.items()})


def _pack(heat: Heat) -> bytes:
    maps = {ENSEMBLE: heat.ensemble} | {_NETWORK + n: m for n, m in heat.by_network.items()}
    packed = io.BytesIO()
    levels = {name: np.rint(each * 255).astype(np.uint8) for name, each in maps.items()}
    np.savez(packed, allow_pickle=False, **levels)
    return bytes(imagecodecs.zstd_encode(packed.getvalue(), level=1))
