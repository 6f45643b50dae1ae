"""The patient and study attributes that a result takes over from its source.

Identity is repeated byte for byte under the source's own character set. Whatever the PACS made
of the source's bytes, even under a false or missing declaration, it will make of the result's.
The one exception is text that only UTF-8 can carry safely; see `_needs_utf8`.
"""

import re
from collections.abc import Mapping

from pydicom.dataset import Dataset

from cxr_node.dicom.attributes import character_set, decode, encoded, items, text
from cxr_node.dicom.encoding import Value
from cxr_node.dicom.repairs import valid_age, valid_date, valid_sex, valid_time
from cxr_node.errors import Unreadable

_IDENTITY = ("PatientName", "PatientID", "AccessionNumber", "StudyInstanceUID")
# Not used for matching, so left empty when they would make the result invalid.
_DESCRIPTIVE = {
    "StudyID": 16,
    "StudyDescription": 64,
    "ReferringPhysicianName": 64,
    "InstitutionName": 64,  # An archive that several hospitals share files by it.
}
_UNIVERSAL_ID = ("UniversalEntityID", "UniversalEntityIDType")
_ISSUERS = {
    "IssuerOfPatientIDQualifiersSequence": (*_UNIVERSAL_ID, "IdentifierTypeCode"),
    "IssuerOfAccessionNumberSequence": (*_UNIVERSAL_ID, "LocalNamespaceEntityID"),
}


def verbatim(source: Dataset, keyword: str) -> bytes:
    """Return a value's own bytes, less their padding."""
    return encoded(source, keyword).rstrip(b" \0")


def inherited(source: Dataset) -> dict[str, Value]:
    """Return the attributes that file a result with its source. Raises Unreadable."""
    if not text(source, "StudyInstanceUID"):
        raise Unreadable("no Study Instance UID to file a result under")
    values: dict[str, Value] = {k: verbatim(source, k) for k in (*_IDENTITY, "IssuerOfPatientID")}
    for keyword, longest in _DESCRIPTIVE.items():
        value = text(source, keyword)
        if "\\" not in value and max(map(len, value.split("="))) <= longest:
            values[keyword] = verbatim(source, keyword)
    for keyword, fields in _ISSUERS.items():
        values[keyword] = _copy_of_item(source, keyword, fields)
    in_utf8 = _needs_utf8(source, values)
    values = _to_utf8(source, values) if in_utf8 else values
    values |= {
        "SpecificCharacterSet": "ISO_IR 192" if in_utf8 else _character_set(source),
        "PatientBirthDate": valid_date(text(source, "PatientBirthDate")),
        "PatientAge": valid_age(text(source, "PatientAge")),
        "PatientSex": valid_sex(text(source, "PatientSex")),
        "StudyDate": valid_date(text(source, "StudyDate")),
        "StudyTime": valid_time(text(source, "StudyTime")),
    }
    # The stencils hold every type 2 attribute already, empty.
    return {keyword: value for keyword, value in values.items() if value}


def _copy_of_item(
    source: Dataset, keyword: str, fields: tuple[str, ...]
) -> list[Mapping[str, Value]]:
    for item in items(source, keyword)[:1]:
        if copy := {field: value for field in fields if (value := verbatim(item, field))}:
            return [copy]
    return []


def _needs_utf8(source: Dataset, values: Mapping[str, Value]) -> bool:
    """Say whether a character holds the byte of a delimiter, and all the text decodes cleanly.

    Japanese and Chinese encodings have such characters, common ones among them, and many
    parsers cut a name in two there.
    """
    texts = [(v, decode(v, k, source)) for k, v in values.items() if isinstance(v, bytes)]
    hidden = any(raw.count(each) > said.count(chr(each)) for raw, said in texts for each in b"\\^=")
    return hidden and not any("\ufffd" in said or "\x1b" in said for _, said in texts)


def _to_utf8(source: Dataset, values: Mapping[str, Value]) -> dict[str, Value]:
    converted = dict(values)
    for keyword, value in values.items():
        if isinstance(value, bytes):
            converted[keyword] = decode(value, keyword, source).encode()
        elif isinstance(value, list):
            converted[keyword] = [_to_utf8(source, item) for item in value]
    return converted


def _character_set(source: Dataset) -> str:
    declared = "\\".join(character_set(source))
    # "ISO_IR 6" is often written for the default repertoire, which has no term.
    return declared if declared != "ISO_IR 6" and re.fullmatch(r"[\w \\]*", declared, re.A) else ""
