"""Labelled images, from a table of paths and labels or from class folders."""

from collections.abc import Sequence
from pathlib import Path

from cxr_models.examples import Example
from cxr_models.findings import Finding
from cxr_models.label_files.errors import LabelError
from cxr_models.label_files.folders import read_folders
from cxr_models.label_files.listing import read_labels, read_listing
from cxr_models.label_files.words import parse_split

__all__ = ["LabelError", "read_examples", "read_labels"]


def read_examples(
    path: Path, findings: Sequence[Finding], split: str | None = None
) -> list[Example]:
    """Read a CSV file, a folder that holds `labels.csv`, or class folders.

    A table may have a column for each of `findings`. A row with no firm label is passed over.

    No image is opened. What the data does not say, the patient included, is left empty: a file
    name is no evidence that two images are of different people.
    """
    wanted = parse_split(split or "")
    if (path / "labels.csv").is_file():
        path /= "labels.csv"
    try:
        examples = read_folders(path) if path.is_dir() else read_listing(path, findings, wanted)
    except OSError as error:
        raise LabelError(f"cannot read {error.filename}: {error.strerror}") from error
    except LabelError as error:
        raise LabelError(f"{path}: {error}") from error

    if not examples:
        raise LabelError(f"{path}: there are no labelled images")
    chosen = [example for example in examples if wanted in ("", example.split)]
    if not chosen:
        present = ", ".join(sorted({example.split for example in examples} - {""}))
        hint = f"its splits are {present}" if present else "it is not divided into splits"
        raise LabelError(f"{path}: no image is in the split {wanted!r}; {hint}")
    return chosen
