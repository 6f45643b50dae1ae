"""Explicit VR little endian elements (PS3.5 7.1.2), for the few values that differ by result."""

import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom.valuerep import EXPLICIT_VR_LENGTH_32

from cxr_node.dicom.attributes import tag_and_vr
from cxr_node.dicom.elements import UNDEFINED_LENGTH
from cxr_node.dicom.equipment import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from cxr_node.errors import Unreadable

# Bytes are written as they are; a list holds the items of a sequence.
type Value = "str | bytes | float | NDArray[Any] | list[Mapping[str, Value]]"

ITEM_START = b"\xfe\xff\x00\xe0\xff\xff\xff\xff"
ITEM_END = b"\xfe\xff\x0d\xe0\0\0\0\0"
SEQUENCE_END = b"\xfe\xff\xdd\xe0\0\0\0\0"

_BINARY = {"US": "<u2", "UL": "<u4", "FL": "<f4", "FD": "<f8"}
_LONGEST = {"LO": 64, "SH": 16}


def element_start(tag: int, vr: str, length: int) -> bytes:
    """Encode an element's tag, VR and length."""
    if vr in EXPLICIT_VR_LENGTH_32:
        return struct.pack("<HH2s2xL", tag >> 16, tag & 0xFFFF, vr.encode(), length)
    if length > 0xFFFE:
        raise Unreadable("an identifier is too long to repeat in a result")
    return struct.pack("<HH2sH", tag >> 16, tag & 0xFFFF, vr.encode(), length)


def encode_element(tag: int, vr: str, value: Value) -> bytes:
    """Encode one element, padded to an even length."""
    if isinstance(value, list):
        inner = b"".join(ITEM_START + encode_attributes(item) + ITEM_END for item in value)
        return element_start(tag, vr, UNDEFINED_LENGTH) + inner + SEQUENCE_END
    if isinstance(value, bytes):
        data = value
    elif isinstance(value, str):
        # Other characters are spelt out, as the inherited character set may not have them.
        data = value.encode("ascii", "xmlcharrefreplace")
        if vr in _LONGEST:
            data = data.replace(b"\\", b"/")[: _LONGEST[vr]]
    elif vr in _BINARY:
        data = np.asarray(value, _BINARY[vr]).tobytes()
    else:
        data = f"{value:.6g}".encode()
    if len(data) % 2:
        data += b"\0" if vr in ("UI", "OB") else b" "
    return element_start(tag, vr, len(data)) + data


def encode_each(attributes: Mapping[str, Value]) -> dict[int, bytes]:
    """Encode attributes given by keyword, and return them by tag."""
    entries = ((*tag_and_vr(keyword), value) for keyword, value in attributes.items())
    return {int(tag): encode_element(int(tag), vr, value) for tag, vr, value in entries}


def encode_attributes(attributes: Mapping[str, Value]) -> bytes:
    """Encode attributes given by keyword, in the order of their tags."""
    return b"".join(data for _, data in sorted(encode_each(attributes).items()))


def file_start(sop_class: str, instance: str, syntax: str) -> bytes:
    """The preamble and File Meta Information of a Part 10 file."""
    meta = encode_attributes(
        {
            "FileMetaInformationVersion": b"\0\1",
            "MediaStorageSOPClassUID": sop_class,
            "MediaStorageSOPInstanceUID": instance,
            "TransferSyntaxUID": syntax,
            "ImplementationClassUID": IMPLEMENTATION_CLASS_UID,
            "ImplementationVersionName": IMPLEMENTATION_VERSION_NAME,
        }
    )
    length = encode_attributes({"FileMetaInformationGroupLength": len(meta)})
    return bytes(128) + b"DICM" + length + meta
