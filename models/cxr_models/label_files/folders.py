"""Folders named for their class, with or without a folder for each split above them."""

from collections.abc import Iterator
from pathlib import Path

from cxr_models.classes import labels_of
from cxr_models.examples import Example
from cxr_models.label_files.errors import Faults, LabelError
from cxr_models.label_files.words import CLASS_NAMES, names_split, parse_label, parse_split

# Any other file is taken for an image: DICOM files often have no suffix, and a file that cannot
# be read is then reported instead of going missing from the count.
_DOCUMENTS = {
    *(".csv", ".tsv", ".txt", ".md", ".json", ".xml", ".xls", ".xlsx"),
    *(".pdf", ".html", ".zip", ".db", ".ini", ".log"),
}
_CLUTTER = {"dicomdir", "readme", "license", "licence", "__macosx", "@eadir", "masks"}


def read_folders(root: Path) -> list[Example]:
    """An example for each file below a class folder."""
    examples: dict[Path, Example] = {}
    faults = Faults()
    for folder, split in _class_folders(root.absolute()):
        with faults.at(repr(str(folder.relative_to(root.absolute())))):
            if not folder.is_dir():
                raise LabelError(f"it is not inside a folder named {CLASS_NAMES}")
            for path in _files(folder):
                example = Example(
                    path, labels_of(parse_label(folder.name)), patient="", split=split
                )
                first = examples.setdefault(path.resolve(), example)
                if (first.labels, first.split) != (example.labels, example.split):
                    raise LabelError(f"{path} and {first.path} are the same file")
    faults.raise_any()
    return list(examples.values())


def _class_folders(root: Path) -> Iterator[tuple[Path, str]]:
    for entry in _entries(root):
        if entry.is_dir() and names_split(entry.name):
            yield from ((folder, parse_split(entry.name)) for folder in _entries(entry))
        else:
            yield entry, ""


def _files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    if folder.resolve() in above:  # A link that leads back up.
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _files(entry, above | {folder.resolve()})
        else:
            yield entry


def _entries(folder: Path) -> list[Path]:
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".")
        and entry.name.lower() not in _CLUTTER
        and (entry.suffix.lower() not in _DOCUMENTS or entry.is_dir())
    )
