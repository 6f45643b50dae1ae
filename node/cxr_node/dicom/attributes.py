"""Reading attribute values without trusting them.

Everything here works from an element's encoded bytes. pydicom's own conversion raises or warns
on malformed values, quotes them when it does, and discards the bytes that results must repeat.
"""

import math
import re
import struct
from collections.abc import Iterable
from functools import cache

from pydicom.charset import convert_encodings, decode_bytes, python_encoding
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import TEXT_VR_DELIMS

from cxr_node.dicom.elements import split_items
from cxr_node.dicom.limits import MAX_SEQUENCE_BYTES, MAX_SEQUENCE_ELEMENTS
from cxr_node.errors import Unreadable

# A keyword, or the tag of an attribute that has none of its own, such as an overlay's.
type Name = str | int

_LONGEST_TEXT = 1024
_LONGEST_NUMBERS = 2**16
_DEFAULT_SETS = ("", "ISO_IR 6", "ISO 2022 IR 6")
# Their bytes are never ASCII's, so they can be read with or without their escape sequences.
_UPPER_HALF_SETS = ("ISO 2022 IR 58", "ISO 2022 IR 149")
_GB2312_ESCAPE = "\x1b$)A"  # which pydicom leaves in the text
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_CHARACTER_SETS = {re.sub(r"[\W_]", "", term): term for term in python_encoding}


@cache
def tag_and_vr(keyword: Name) -> tuple[BaseTag, str]:
    """Look an attribute up in the data dictionary."""
    return Tag(keyword), dictionary_VR(keyword)


def element(dataset: Dataset, keyword: Name) -> DataElement | RawDataElement | None:
    """Return an element as it stands, converted or not."""
    found: DataElement | RawDataElement | None
    found = dataset.get_item(tag_and_vr(keyword)[0], keep_deferred=True)
    return found


def encoded(dataset: Dataset, keyword: Name) -> bytes:
    """Return the bytes of a value, which are empty if it is absent."""
    found = element(dataset, keyword)
    if found is None or found.value is None or found.VR == "SQ":
        return b""
    if isinstance(found, RawDataElement) or isinstance(found.value, bytes):
        return bytes(found.value)
    buffer = DicomBytesIO()
    buffer.is_little_endian = buffer.is_implicit_VR = True
    is_text = found.VR in ("PN", "LO", "SH", "ST", "LT", "UT", "UC")
    write_data_element(buffer, found, list(character_set(dataset)) if is_text else None)
    return bytes(buffer.getvalue()[8:])


def byte_order(dataset: Dataset, keyword: Name) -> str:
    """Return a value's byte order, as NumPy and struct write it."""
    found = element(dataset, keyword)
    return ">" if isinstance(found, RawDataElement) and not found.is_little_endian else "<"


def character_set(dataset: Dataset) -> tuple[str, ...]:
    """Return the terms of Specific Character Set, with mere misspellings put right."""
    declared = encoded(dataset, "SpecificCharacterSet")[:_LONGEST_TEXT].decode("latin-1")
    terms = (term.strip(" \0") for term in declared.upper().split("\\"))
    return tuple(_CHARACTER_SETS.get(re.sub(r"[\W_]", "", term), term) for term in terms)


def decode(value: bytes, keyword: str, dataset: Dataset) -> str:
    """Decode a value of this attribute by the data set's character set."""
    if value.isascii() and b"\x1b" not in value:
        return value.decode("ascii")
    known = [term if term in python_encoding else "" for term in character_set(dataset)]
    delimiters = TEXT_VR_DELIMS | (set(b"^=") if tag_and_vr(keyword)[1] == "PN" else set())
    if b"\x1b" not in value and known[0] in _DEFAULT_SETS:
        known = [term for term in known if term in _UPPER_HALF_SETS] or known
    return decode_bytes(value, convert_encodings(known), delimiters).replace(_GB2312_ESCAPE, "")


def text(dataset: Dataset, keyword: str) -> str:
    """Return a value as printable text, with backslashes between multiple values."""
    value = encoded(dataset, keyword)[:_LONGEST_TEXT]
    return _UNPRINTABLE.sub("", decode(value, keyword, dataset)).strip()


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """Return the values of a decimal or integer string, or none unless all are finite numbers."""
    value = encoded(dataset, keyword)[:_LONGEST_NUMBERS].replace(b",", b".").replace(b"\0", b"")
    try:
        values = [float(part) for part in value.split(b"\\")]
    except ValueError:
        return []
    return values if all(map(math.isfinite, values)) else []


def words(dataset: Dataset, keyword: Name) -> tuple[int, ...]:
    """Return the first few values of a US or SS attribute, as unsigned."""
    found = element(dataset, keyword)
    if isinstance(found, DataElement) and found.VM and not isinstance(found.value, bytes):
        values = found.value if found.VM > 1 else [found.value]
        return tuple(int(value) & 0xFFFF for value in values)
    value = encoded(dataset, keyword)[:16]
    return struct.unpack_from(f"{byte_order(dataset, keyword)}{len(value) // 2}H", value)


def word(dataset: Dataset, keyword: Name, default: int = 0) -> int:
    """Return the first value of a US or SS attribute, as unsigned."""
    return next(iter(words(dataset, keyword)), default)


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    """Return the items of a sequence, or none if it is absent, damaged or absurdly long."""
    found = element(dataset, keyword)
    if isinstance(found, DataElement):
        return list(found.value) if found.VR == "SQ" else []
    if found is None or not found.value or len(found.value) > MAX_SEQUENCE_BYTES:
        return []
    declared = element(dataset, "SpecificCharacterSet")
    inherited = [declared] if declared else []
    try:
        return [
            dataset_of([*inherited, *each]) for each in split_items(found, MAX_SEQUENCE_ELEMENTS)
        ]
    except Unreadable:
        return []


def dataset_of(elements: Iterable[DataElement | RawDataElement]) -> Dataset:
    """Gather elements as they stand, with no conversion."""
    return Dataset({each.tag: each for each in elements})
