"""What a worklist or a webhook is told."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime

from cxr_node.dicom.header import Header
from cxr_node.dicom.repairs import parse_date
from cxr_node.results.verdict import Verdict


@dataclass(frozen=True, repr=False)
class Flag:
    case_id: int
    header: Header
    verdict: Verdict

    def __post_init__(self) -> None:
        if not self.verdict.flagged:
            raise ValueError("only a flag is announced, so that no message can lower a priority")

    @property
    def study_key(self) -> str:
        """A study that was moved to another patient or order has its flag to come there."""
        study = [self.header.study_uid, self.header.patient_id, self.header.accession]
        return hashlib.sha256(json.dumps(study).encode()).hexdigest()

    def is_older_than(self, days: int | None) -> bool:
        """A study with no valid date is taken to be today's."""
        imaged = parse_date(self.header.study_date)
        return bool(days and imaged and (datetime.now(UTC).date() - imaged).days > days)

    @property
    def covid19_score(self) -> float | None:
        verdict = self.verdict
        return verdict.scores["covid19"] if verdict.mentions_covid19(self.header.is_child) else None
