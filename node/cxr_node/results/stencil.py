"""A data set that is built and encoded once, with blanks for what differs by result.

Building a report with highdicom and writing it with pydicom takes longer than the four models
do, all of it holding the interpreter lock. So highdicom builds each shape of object once around
marker values, and a result only writes its own values where the markers were.
"""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element

from cxr_node.dicom import encoding
from cxr_node.dicom.encoding import Value


class Blanks:
    """Hands out valid values that no real object holds, and knows them again."""

    def __init__(self) -> None:
        self._names: dict[str | float, str] = {}

    def text(self, name: str) -> str:
        marker = f"<{name}>"
        self._names[marker] = name
        return marker

    def uid(self, name: str, marker: str = "") -> str:
        marker = marker or f"2.25.{len(self._names) + 1}"
        self._names[marker] = name
        return marker

    def number(self, name: str) -> float:
        marker = 1e6 + len(self._names)
        self._names[marker] = name
        return marker

    def points(self, name: str) -> NDArray[np.float64]:
        return np.full((4, 2), self.number(name))

    def name_of(self, element: DataElement) -> str | None:
        value = element.value[0] if element.VM > 1 else element.value
        return self._names.get(value) if isinstance(value, str | float) else None


class _Blank(NamedTuple):
    tag: int
    vr: str
    name: str


class Stencil:
    def __init__(self, dataset: Dataset, blanks: Blanks) -> None:
        self.sop_class_uid = str(dataset.SOPClassUID)
        self._elements = {int(each.tag): list(_joined(_parts(each, blanks))) for each in dataset}

    def fill(
        self, blanks: Mapping[str, Value], attributes: Mapping[str, Value], omit: tuple[int, ...]
    ) -> bytes:
        """Encode with every blank filled, and with `attributes` set at the top level."""
        encoded = encoding.encode_each(attributes)
        for tag in self._elements.keys() - encoded.keys() - set(omit):
            encoded[tag] = b"".join(
                part
                if isinstance(part, bytes)
                else encoding.encode_element(part.tag, part.vr, blanks[part.name])
                for part in self._elements[tag]
            )
        return b"".join(encoded[tag] for tag in sorted(encoded))


def _parts(element: DataElement, blanks: Blanks) -> Iterator[bytes | _Blank]:
    if element.VR == "SQ":
        # Of undefined length, so that nothing around a blank depends on what fills it.
        yield encoding.element_start(element.tag, "SQ", encoding.UNDEFINED_LENGTH)
        for item in element.value:
            yield encoding.ITEM_START
            for inner in item:
                yield from _parts(inner, blanks)
            yield encoding.ITEM_END
        yield encoding.SEQUENCE_END
    elif name := blanks.name_of(element):
        yield _Blank(int(element.tag), element.VR, name)
    else:
        buffer = DicomBytesIO()
        buffer.is_little_endian, buffer.is_implicit_VR = True, False
        write_data_element(buffer, element)
        yield buffer.getvalue()


def _joined(parts: Iterator[bytes | _Blank]) -> Iterator[bytes | _Blank]:
    for fixed, run in groupby(parts, lambda part: isinstance(part, bytes)):
        members = list(run)
        yield from [b"".join(cast(list[bytes], members))] if fixed else members
