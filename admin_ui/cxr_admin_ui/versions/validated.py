"""A version's latest figures, with the thresholds and the data that they were measured on."""

import json
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from cxr_admin_ui.web import documented
from cxr_node.store.admin_tables import ModelJob
from cxr_node.store.tables import ValidationRecord


@dataclass(frozen=True)
class Measured:
    """One finding's part in a validation."""

    threshold: float | None  #: None where the report does not say
    present: int  #: patients
    absent: int
    figures: dict[str, Any]  #: as in report.json


@dataclass(frozen=True)
class Validated:
    record: ValidationRecord
    job: ModelJob | None  #: which names the data; None if it was run from the command line
    images: int
    findings: dict[str, Measured]


def latest(session: Session, data_dir: Path, version: str) -> Validated | None:
    """From the last validation that a version took part in, as the candidate or the baseline."""
    table = ValidationRecord
    took_part = (table.model_version == version) | (table.baseline_version == version)
    record = session.scalar(select(table).where(took_part).order_by(table.id.desc()).limit(1))
    if record is None:
        return None
    try:
        images, findings = _read(data_dir / record.folder, record.model_version != version)
    except OSError, ValueError:
        return None
    job = session.scalar(select(ModelJob).filter_by(validation_id=record.id))
    return Validated(record, job, images, findings)


@lru_cache(maxsize=64)
def _read(folder: Path, of_baseline: bool) -> tuple[int, dict[str, Measured]]:
    """Read as plain JSON, since its schema would bring scikit-learn into the web server."""
    whole = json.loads((folder / "report.json").read_bytes())
    part = whole["comparison"] if of_baseline else whole
    sample = part["sample"]

    def figures(of: dict[str, Any]) -> Any:
        return of["baseline"] if of_baseline else of["ensemble"]["figures"]

    if "format" not in whole:  # Release 0.1.0 measured one finding.
        threshold = None if of_baseline else whole["flag_threshold"]
        patients = sample["diseased_patients"], sample["normal_patients"]
        return sample["images"], {
            documented.MAIN_FINDING: Measured(threshold, *patients, figures(part))
        }
    thresholds = part["baseline_thresholds" if of_baseline else "thresholds"]
    return sample["images"], {
        key: Measured(
            thresholds[key]["flag"],
            each["counts"]["present"]["patients"],
            each["counts"]["absent"]["patients"],
            figures(each),
        )
        for key, each in part["findings"].items()
    }
