"""What the node records about an object, read from any header however malformed."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from pydicom.dataset import Dataset

from cxr_node.dicom.attributes import items, text
from cxr_node.dicom.parsing import read_dataset
from cxr_node.dicom.repairs import age_in_years, parse_date, valid_date, valid_sex

__all__ = ["ADULT_AGE", "Header", "is_child", "read_dataset", "sop_uid"]

ADULT_AGE = 18


@dataclass(frozen=True, repr=False)  # no repr, so that a stray log line holds no identity
class Header:
    """Printable text of at most 1024 characters a value; empty where the object does not say."""

    sop_class_uid: str
    sop_instance_uid: str
    series_uid: str
    study_uid: str
    patient_name: str
    patient_id: str
    issuer: str
    issuer_universal_id: str
    issuer_universal_id_type: str
    patient_id_type: str
    accession: str
    study_date: str  # YYYYMMDD
    birth_date: str  # YYYYMMDD
    modality: str
    body_part: str
    view: str
    sex: str  # M, F or O
    device: str
    age_years: float | None
    is_child: bool

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Read a data set's header. No value in it can make this fail."""
        qualifiers = next(iter(items(dataset, "IssuerOfPatientIDQualifiersSequence")), Dataset())
        device = (
            text(dataset, k) for k in ("Manufacturer", "ManufacturerModelName", "StationName")
        )
        return cls(
            sop_class_uid=sop_uid(dataset, "Class"),
            sop_instance_uid=sop_uid(dataset, "Instance"),
            series_uid=text(dataset, "SeriesInstanceUID"),
            study_uid=text(dataset, "StudyInstanceUID"),
            patient_name=text(dataset, "PatientName"),
            patient_id=text(dataset, "PatientID"),
            issuer=text(dataset, "IssuerOfPatientID"),
            issuer_universal_id=text(qualifiers, "UniversalEntityID"),
            issuer_universal_id_type=text(qualifiers, "UniversalEntityIDType"),
            patient_id_type=text(qualifiers, "IdentifierTypeCode"),
            accession=text(dataset, "AccessionNumber"),
            study_date=valid_date(text(dataset, "StudyDate")),
            birth_date=valid_date(text(dataset, "PatientBirthDate")),
            modality=text(dataset, "Modality").upper(),
            body_part=text(dataset, "BodyPartExamined").upper(),
            view=text(dataset, "ViewPosition").upper(),
            sex=valid_sex(text(dataset, "PatientSex")),
            device=" / ".join(filter(None, device)),
            age_years=next(iter(_ages(dataset)), None),
            is_child=is_child(dataset),
        )


def sop_uid(dataset: Dataset, which: str) -> str:
    """Return the SOP "Class" or "Instance" UID, from the file meta if the data set has none."""
    meta = getattr(dataset, "file_meta", None) or Dataset()
    return text(dataset, f"SOP{which}UID") or text(meta, f"MediaStorageSOP{which}UID")


def is_child(dataset: Dataset) -> bool:
    """Say whether either the stated age or the birth date is a child's."""
    return any(age < ADULT_AGE for age in _ages(dataset))


def _ages(dataset: Dataset) -> list[float]:
    stated = age_in_years(text(dataset, "PatientAge"))
    ages = [] if stated is None else [stated]
    born = parse_date(text(dataset, "PatientBirthDate"))
    imaged = parse_date(text(dataset, "StudyDate")) or datetime.now(UTC).date()
    if born and born <= imaged:
        days = (imaged.month - born.month) * 31 + imaged.day - born.day  # exact on a birthday
        ages.append(imaged.year - born.year + days / 372)
    return ages
