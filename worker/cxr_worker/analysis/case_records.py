"""How an outcome is written to a case's row, and read back."""

import io

import imagecodecs
import numpy as np
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from cxr_models.arrays import Floats
from cxr_models.reader import Reading
from cxr_node.store import audit
from cxr_node.store.tables import Case, HeatMaps, Job, Policy, now
from cxr_worker.analysis.outcome import Outcome

ENSEMBLE = "ensemble"


def apply(session: Session, case: Case, outcome: Outcome, policy: Policy) -> None:
    """Write an outcome to a locked case, in place of any earlier one."""
    if case.finished_at:
        session.execute(delete(HeatMaps).where(HeatMaps.case_id == case.id))
    case.status, case.reason, case.finished_at = outcome.status, outcome.reason, now()
    case.policy_id, case.model_version = policy.id, policy.model_version
    reading = outcome.reading
    if reading is None:
        case.flagged = case.finding = case.models_disagree = None
        case.pneumonia_score = case.covid19_score = case.model_scores = None
        return
    case.flagged, case.finding = reading.flagged, reading.finding
    case.pneumonia_score, case.covid19_score = (
        reading.scores["pneumonia"],
        reading.scores["covid19"],
    )
    case.model_scores = dict(reading.models)
    votes = {1 - scores["normal"] >= policy.flag_threshold for scores in reading.models.values()}
    case.models_disagree = len(votes) > 1
    session.add(HeatMaps(case_id=case.id, data=_pack(reading)))


def refresh(session: Session, case: Case, outcome: Outcome, policy: Policy) -> None:
    """Apply the outcome of a repeated analysis, but keep the time of the first."""
    finished_at = case.finished_at
    apply(session, case, outcome, policy)
    case.finished_at = finished_at


def summary(case: Case) -> dict[str, object]:
    """What the audit trail keeps of an outcome, since a later analysis overwrites the row."""
    names = (
        "reason",
        "flagged",
        "finding",
        "pneumonia_score",
        "covid19_score",
        "model_version",
        "policy_id",
    )
    return {name: value for name in names if (value := getattr(case, name)) is not None}


def reanalyse(session: Session, case_id: int, actor: str) -> bool:
    """Queue a case again, for a new set of results. False if its image is gone or it is queued."""
    case = session.get_one(Case, case_id, with_for_update=True)
    if case.image is None or session.scalar(select(Job.id).where(Job.case_id == case_id)):
        return False
    session.add(Job(case_id=case_id))
    audit.record(session, actor, "re-analysis requested", case_id)
    return True


def heat_maps(session: Session, case_id: int) -> dict[str, Floats]:
    """The maps of a case, from 0 to 1, by model name and under ENSEMBLE."""
    row = session.get(HeatMaps, case_id)
    if row is None:
        return {}
    with np.load(io.BytesIO(imagecodecs.zstd_decode(row.data))) as maps:
        return {name: maps[name].astype(np.float32) / 255 for name in maps}


def _pack(reading: Reading) -> bytes:
    maps = {ENSEMBLE: reading.heat, **reading.model_heat}
    packed = io.BytesIO()
    levels = {name: np.rint(heat * 255).astype(np.uint8) for name, heat in maps.items()}
    np.savez(packed, allow_pickle=False, **levels)
    return bytes(imagecodecs.zstd_encode(packed.getvalue(), level=1))
