"""Tables that give labels to each image file, or to each accession number."""

import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from cxr_models.examples import Example
from cxr_models.findings import Finding, Presence
from cxr_models.label_files import words
from cxr_models.label_files.errors import Faults, LabelError
from cxr_models.label_files.label_columns import BOXES, LabelColumns
from cxr_models.label_files.table import Column, Row, read_table

PATH = Column(
    "path",
    (
        "file",
        "filename",
        "image",
        "file path",
        "image path",
        "image file",
        "image name",
        "image index",
        "dicom path",
    ),
)
PATIENT = Column(
    "patient id",
    ("mrn", "pat id", "pid", "subject id", "patient number", "patient no", "patient", "subject"),
)
SOURCE = Column(
    "source",
    ("device", "station name", "station", "scanner", "site", "hospital", "institution"),
)
VIEW = Column("view", ("view position", "projection"))
AGE = Column("age", ("patient age", "patient's age", "age years", "age in years"))
AGE_GROUP = Column("age group", ("age band", "age range"))
SEX = Column("sex", ("patient sex", "patient's sex", "gender", "patient gender"))
SPLIT = Column("split", ("set", "subset", "partition"))
ACCESSION = Column("accession", ("accession number", "accession no", "acc no", "accession id"))


def read_listing(path: Path, findings: Sequence[Finding], split: str) -> list[Example]:
    """Every labelled row's example. Only the files of `split`, if one is named, have to exist."""
    columns = LabelColumns(findings)
    facts = (PATIENT, SOURCE, VIEW, AGE, AGE_GROUP, SEX, SPLIT, BOXES)
    rows = read_table(path.read_bytes(), PATH, columns.all, facts)
    listed: dict[Path, tuple[int, Example]] = {}
    patient_splits: dict[str, tuple[int, str]] = {}
    faults = Faults()
    for row in rows:
        with faults.at(f"row {row.number}"):
            example = _example(row, columns, path.absolute().parent)
            if example is None:
                continue
            # Unlike Path.is_file, this answers rather than raises for an impossible name.
            if split in ("", example.split) and not os.path.isfile(example.path):  # noqa: PTH113
                raise LabelError(
                    f"there is no file {str(example.path)!r}; paths start at the table's folder"
                )
            first_row, first = listed.setdefault(
                Path(os.path.realpath(example.path)), (row.number, example)
            )
            _check_repeat(example, first, first_row)
            if example.patient and example.split:
                first_row, first_split = patient_splits.setdefault(
                    example.patient, (row.number, example.split)
                )
                if first_split != example.split:
                    raise LabelError(
                        f"this patient is in {example.split} here and in {first_split} in row "
                        f"{first_row}; keep all of a patient's images in one split"
                    )
    faults.raise_any()
    return [example for _, example in listed.values()]


def read_labels(content: bytes, findings: Sequence[Finding]) -> dict[str, dict[str, Presence]]:
    """Each accession number's labels in a CSV file. A row with no label is passed over."""
    columns, faults = LabelColumns(findings), Faults()
    studies: dict[str, dict[str, Presence]] = {}
    first_rows: dict[tuple[str, str], int] = {}
    for row in read_table(content, ACCESSION, columns.all):
        with faults.at(f"row {row.number}"):
            if not (labels := columns.labels(row)):
                continue
            if not (accession := words.parse_identifier(row.cells[ACCESSION])):
                raise LabelError("the accession number is empty")
            for key, presence in labels.items():
                first = studies.setdefault(accession, {}).setdefault(key, presence)
                first_row = first_rows.setdefault((accession, key), row.number)
                if first != presence:
                    raise LabelError(
                        f"in this study, {key} is {presence} here and {first} in row {first_row}"
                    )
    faults.raise_any()
    return studies


def _example(row: Row, columns: LabelColumns, folder: Path) -> Example | None:
    cells = row.cells
    labels = {
        key: presence is Presence.PRESENT
        for key, presence in columns.labels(row).items()
        if presence is not Presence.UNCERTAIN
    }
    if not labels:
        return None
    if not cells[PATH]:
        raise LabelError("the path is empty")
    return Example(
        path=folder / cells[PATH].replace("\\", "/"),
        labels=labels,
        patient=words.parse_identifier(cells[PATIENT]),
        source="" if words.is_unknown(cells[SOURCE]) else cells[SOURCE],
        view=words.parse_view(cells[VIEW]),
        age_group=words.parse_age_group(cells[AGE]) or words.parse_age_group(cells[AGE_GROUP]),
        sex=words.parse_sex(cells[SEX]),
        split=words.parse_split(cells[SPLIT]),
        # A box does not overrule a label, which is often a later and closer reading.
        boxes=tuple((key, box) for key, box in columns.boxes(row) if labels.get(key, True)),
    )


def _check_repeat(example: Example, first: Example, first_row: int) -> None:
    for field in fields(Example):
        if field.name != "path" and getattr(example, field.name) != getattr(first, field.name):
            raise LabelError(
                f"the same file is in row {first_row}, and they differ in "
                f"{field.name.replace('_', ' ')}"
            )
