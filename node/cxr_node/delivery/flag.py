"""What a worklist or a webhook is told."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime

from cxr_models.reading import Reading
from cxr_node.dicom.header import Header
from cxr_node.dicom.repairs import parse_date


@dataclass(frozen=True, repr=False)
class Flag:
    """A reading that raises the priority of a study."""

    case_id: int
    header: Header
    reading: Reading

    def __post_init__(self) -> None:
        if not self.reading.flagged:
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
