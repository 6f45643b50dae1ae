"""Finding in a damaged header what is needed to address a "Not analysed" report."""

import re
import struct

from pydicom.dataelem import RawDataElement

from cxr_node.dicom.attributes import tag_and_vr
from cxr_node.dicom.elements import Bytes, Syntax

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


def salvaged(data: bytes, syntax: Syntax) -> list[RawDataElement]:
    """Search for each attribute, and take it only if it has one value wherever it is found.

    Sequences name other studies and patient IDs in the same attributes.
    """
    if _start_of("Rows", syntax) not in data:  # Cut short, so the one found may be a sequence's.
        return []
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
            # A wrong length would give part of an identifier, and no element would follow it.
            after = source.head(end, syntax)
            follows = after and (after.tag >> 16 == 0xFFFE or 0 < after.tag - head.tag < 0x180000)
            if follows and form.fullmatch(data, head.start, end):
                values[data[head.start : end]] = source.element(head, end, syntax)
            if len(values) > 1:
                break
        found += values.values() if len(values) == 1 else []
    return found


def _start_of(keyword: str, syntax: Syntax) -> bytes:
    tag = tag_and_vr(keyword)[0]
    return struct.pack("<HH" if syntax.little else ">HH", tag.group, tag.element)
