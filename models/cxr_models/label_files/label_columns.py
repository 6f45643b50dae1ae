"""The columns that say which findings a row has, and where they lie."""

import re
from collections.abc import Iterator, Mapping, Sequence

from cxr_models.classes import CLASSES, class_of, labels_of
from cxr_models.findings import Finding, Presence, with_implied
from cxr_models.label_files.errors import LabelError
from cxr_models.label_files.table import Column, Row
from cxr_models.label_files.words import fold, is_unknown, parse_label, parse_presence
from cxr_models.preprocessing import Box

BOXES = Column("boxes", ("box", "bounding boxes"))
_CLASS_HEADINGS = (
    "class",
    "finding",
    "diagnosis",
    "labels",
    "findings",
    "finding labels",
    "ground truth",
)
_BOX = re.compile(r"(\S+(?:\s+\S+)*?)" + r"\s+(\d+(?:[.,]\d+)?|\.\d+)" * 4)
#: How far rounding may take a box past the picture's edge.
_OVERHANG = 0.011


class LabelColumns:
    """The `label` column of three classes, and a column for each finding."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        self._findings = findings
        self._own = {f.key: Column(f.key, (f.title, f"label {f.key}")) for f in findings}
        self._keys = {fold(name): each.key for each in findings for name in (each.title, each.key)}
        # Beside these, a column named "finding" is more likely a model's answer than a label.
        same = tuple(self._own[key] for key in labels_of(CLASSES[0]) if key in self._own)
        self._class = Column("label", _CLASS_HEADINGS, replaced_by=same)
        self.all = (self._class, *self._own.values())

    def labels(self, row: Row) -> dict[str, Presence]:
        """What a row says and implies. A finding's own column may cast doubt on the class."""
        own = {
            key: presence
            for key, column in self._own.items()
            if (presence := parse_presence(row.cells[column], key))
        }
        labels = _of_class(row.cells[self._class], own) | own
        try:
            return with_implied(labels, self._findings)
        except ValueError as error:
            raise LabelError(str(error)) from error

    def boxes(self, row: Row) -> Iterator[tuple[str, Box]]:
        """A row's boxes. Those of other findings are passed over, as their columns are."""
        for text in map(str.strip, row.cells[BOXES].split(";")):
            if is_unknown(text):
                continue
            if not (match := _BOX.fullmatch(text)):
                raise LabelError(f"the box {text!r} is not written as: finding x y width height")
            name, *numbers = match.groups()
            box = Box(*(float(number.replace(",", ".")) for number in numbers))
            edge = max(box.left + box.width, box.top + box.height)
            if not box.width or not box.height or edge > 1 + _OVERHANG:
                raise LabelError(
                    f"the box {text!r} is empty or outside the picture; write fractions from 0 to 1"
                )
            if key := self._keys.get(fold(name)):
                yield key, box


def _of_class(text: str, own: Mapping[str, Presence]) -> dict[str, Presence]:
    """What a class adds to the findings' own columns. In an export it only sums them up."""
    if not text:
        return {}
    name = parse_label(text)
    firm = {key: p is Presence.PRESENT for key, p in own.items() if p is not Presence.UNCERTAIN}
    stated = labels_of(name)
    for key, present in stated.items():
        if firm.get(key, present) != present:
            raise LabelError(f"{key} is {own[key]}, which contradicts the label {text!r}")
    if class_of(firm) == name:
        return {}
    return {key: Presence.PRESENT if each else Presence.ABSENT for key, each in stated.items()}
