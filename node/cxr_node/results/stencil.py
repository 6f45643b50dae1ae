"""A data set that is built and encoded once, with blanks for what differs by result.

Building a report with highdicom and writing it with pydicom takes longer than the four models
do, all of it holding the interpreter lock. So highdicom builds each shape of object once around
marker values, and a result only writes its own values where the markers were. A part that
repeats, such as a measurement, has a stencil of its own, so a few serve for any findings.
"""

import uuid
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from pydicom.dataelem import DataElement
from pydicom.dataset import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.sr.coding import Code as Concept

from cxr_node.dicom import encoding
from cxr_node.dicom.elements import UNDEFINED_LENGTH
from cxr_node.dicom.encoding import Value
from cxr_node.results.codes import PRIVATE_SCHEME, Code


class Blanks:
    """Hands out valid values that no real object holds, and knows them again."""

    def __init__(self) -> None:
        self._names: dict[str | float, str] = {}
        self._runs: dict[str, str] = {}

    def text(self, name: str) -> str:
        """A blank for a text."""
        marker = f"<{name}>"
        self._names[marker] = name
        return marker

    def uid(self, name: str, marker: str = "") -> str:
        """A blank for a UID."""
        marker = marker or f"2.25.{len(self._names) + 1}"
        self._names[marker] = name
        return marker

    def number(self, name: str) -> float:
        """A blank for a number."""
        marker = 1e6 + len(self._names)
        self._names[marker] = name
        return marker

    def points(self, name: str) -> NDArray[np.float64]:
        """A blank for coordinates."""
        return np.full((4, 2), self.number(name))

    def code(self, name: str) -> Concept:
        """A blank for what `code_item` returns."""
        return Concept(self.text(name), PRIVATE_SCHEME, name)

    def items(self, name: str) -> Concept:
        """Any number of encoded items take the place of the content item that has this code."""
        marker = f"[{name}]"
        self._runs[marker] = name
        return Concept(marker, PRIVATE_SCHEME, name)

    def name_of_item(self, item: Dataset) -> str | None:
        """The blank that a whole item of a sequence stands for, if it is one."""
        for code in (
            *item.get("ConceptNameCodeSequence", ()),
            *item.get("ConceptCodeSequence", ()),
        ):
            if name := self._runs.get(code.get("CodeValue")):
                return name
        return self._names.get(item.get("CodeValue"))

    def name_of(self, element: DataElement) -> str | None:
        """The blank that an element stands for, if it is one."""
        value = element.value[0] if element.VM > 1 else element.value
        return self._names.get(value) if isinstance(value, str | float) else None


class _Blank(NamedTuple):
    tag: int
    vr: str
    name: str


class _Items(NamedTuple):
    name: str


type _Part = bytes | _Blank | _Items


class Stencil:
    """Of a whole object."""

    def __init__(self, dataset: Dataset, blanks: Blanks) -> None:
        self.sop_class_uid = str(dataset.SOPClassUID)
        self._elements = {int(each.tag): list(_joined(_parts(each, blanks))) for each in dataset}

    def fill(
        self, blanks: Mapping[str, Value], attributes: Mapping[str, Value], omit: tuple[int, ...]
    ) -> bytes:
        """Encode with every blank filled, and with `attributes` set at the top level."""
        encoded = encoding.encode_each(attributes)
        for tag in self._elements.keys() - encoded.keys() - set(omit):
            encoded[tag] = _filled(self._elements[tag], blanks)
        return b"".join(encoded[tag] for tag in sorted(encoded))


class ItemStencil:
    """Of one item of a sequence."""

    def __init__(self, item: Dataset, blanks: Blanks) -> None:
        self._parts = list(_joined(_item_parts(item, blanks)))

    def fill(self, blanks: Mapping[str, Value]) -> bytes:
        """Encode with every blank filled."""
        return _filled(self._parts, blanks)


@lru_cache(maxsize=1024)
def code_item(code: Code) -> bytes:
    """Encode a code as the item of a code sequence (PS3.3 8.1)."""
    attributes = {
        "CodeValue" if len(code.value) <= 16 else "LongCodeValue": code.value,
        "CodingSchemeDesignator": code.scheme,
        "CodeMeaning": code.meaning,
    }
    return encoding.ITEM_START + encoding.encode_attributes(attributes) + encoding.ITEM_END


def new_uid() -> str:
    """A UID that needs no registered root (PS3.5 B.2)."""
    return f"2.25.{uuid.uuid4().int}"


def _filled(parts: Iterable[_Part], blanks: Mapping[str, Value]) -> bytes:
    encoded = []
    for part in parts:
        if isinstance(part, bytes):
            encoded.append(part)
        elif isinstance(part, _Items):
            encoded.append(cast(bytes, blanks[part.name]))
        else:
            encoded.append(encoding.encode_element(part.tag, part.vr, blanks[part.name]))
    return b"".join(encoded)


def _item_parts(item: Dataset, blanks: Blanks) -> Iterator[_Part]:
    if name := blanks.name_of_item(item):
        yield _Items(name)
    else:
        yield encoding.ITEM_START
        for element in item:
            yield from _parts(element, blanks)
        yield encoding.ITEM_END


def _parts(element: DataElement, blanks: Blanks) -> Iterator[_Part]:
    if element.VR == "SQ":
        # Of undefined length, so that nothing around a blank depends on what fills it.
        yield encoding.element_start(element.tag, "SQ", UNDEFINED_LENGTH)
        for item in element.value:
            yield from _item_parts(item, blanks)
        yield encoding.SEQUENCE_END
    elif name := blanks.name_of(element):
        yield _Blank(int(element.tag), element.VR, name)
    else:
        buffer = DicomBytesIO()
        buffer.is_little_endian, buffer.is_implicit_VR = True, False
        write_data_element(buffer, element)
        yield buffer.getvalue()


def _joined(parts: Iterator[_Part]) -> Iterator[_Part]:
    for fixed, run in groupby(parts, lambda part: isinstance(part, bytes)):
        members = list(run)
        yield from [b"".join(cast(list[bytes], members))] if fixed else members
