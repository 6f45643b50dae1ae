"""Finding in a damaged header what is needed to address a "Not analysed" report."""

import re
import struct
from contextlib import suppress

from pydicom.dataelem import RawDataElement

from cxr_node.dicom.attributes import tag_and_vr
from cxr_node.dicom.elements import ITEM, Bytes, Syntax
from cxr_node.errors import Unreadable

_KEYWORDS = (
    "SpecificCharacterSet",
    "SOPClassUID",
    "SOPInstanceUID",
    "StudyDate",
    "AccessionNumber",
    "PatientName",
    "PatientID",
    "IssuerOfPatientID",
    "PatientBirthDate",
    "PatientSex",
    "StudyInstanceUID",
    "SeriesInstanceUID",
)
ADDRESS = frozenset(int(tag_and_vr(keyword)[0]) for keyword in _KEYWORDS)
_TEXT = re.compile(rb"[^\x00-\x1a]+\0?")
_UID = re.compile(rb"[0-9.]+[\0 ]?")
_LONGEST = 256
ROWS = 0x00280010


def salvaged(data: bytes, syntax: Syntax) -> list[RawDataElement]:
    """Search for each attribute, and take it only if it has one value at the top level."""
    source = Bytes(memoryview(data), len(data))
    found: list[RawDataElement] = []
    for keyword in _KEYWORDS:
        form = _UID if tag_and_vr(keyword)[1] == "UI" else _TEXT
        values: dict[bytes, RawDataElement] = {}
        for match in re.finditer(re.escape(_start_of(keyword, syntax)), data):
            head = source.head(match.start(), syntax)
            if not head or head.length > _LONGEST:
                continue
            end = head.start + head.length
            if form.fullmatch(data, head.start, end) and _is_top(source, match.start(), syntax):
                values[data[head.start : end]] = source.element(head, end, syntax)
            if len(values) > 1:
                break
        found += values.values() if len(values) == 1 else []
    return found


def _is_top(source: Bytes, position: int, syntax: Syntax) -> bool:
    """Whether an element opens no item, and rising tags lead from it to Rows.

    Sequences name other studies and patients in the same attributes, and a wrong length would
    give part of an identifier.
    """
    if position >= 8 and (before := source.head(position - 8, syntax)) and before.tag == ITEM:
        return False
    previous = 0
    with suppress(Unreadable):
        while (head := source.head(position, syntax)) and previous < head.tag <= ROWS:
            previous, position = head.tag, source.end_of(head, syntax)
    return previous == ROWS


def _start_of(keyword: str, syntax: Syntax) -> bytes:
    tag = tag_and_vr(keyword)[0]
    return struct.pack("<HH" if syntax.little else ">HH", tag.group, tag.element)
