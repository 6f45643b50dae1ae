"""The HL7 v2.5.1 ORU^R01 that says that a study is flagged."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from cxr_models.reading import Reading
from cxr_node.delivery.flag import Flag
from cxr_node.dicom.header import Header
from cxr_node.results import documented, wording
from cxr_node.results.codes import PRIVATE_SCHEME as _LOCAL
from cxr_node.results.codes import Code, band_code, code_of, name_code
from cxr_node.settings.notices import HL7_CHARACTER_SETS, Worklist

_LONGEST_ST = 199
_ESCAPES = str.maketrans(
    {"|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\", "\\": "\\E\\"}
    # These include the end of a segment and MLLP's framing bytes.
    | {chr(code): f"\\X{code:02X}\\" for code in (*range(0x20), 0x7F)}
)


def escape(text: str) -> str:
    """Make text safe inside a field, so that it cannot end the field or the segment."""
    # Two quotation marks alone would tell the receiver to delete the value that it holds.
    return "\\X22\\\\X22\\" if text == '""' else text.translate(_ESCAPES)


def oru_r01(worklist: Worklist, flag: Flag, control_id: str) -> bytes:
    """Encode the message that tells a worklist of a flagged study."""
    try:
        return _encoded(worklist, flag, control_id, worklist.character_set)
    except UnicodeEncodeError:
        # A name can do with a question mark, but an altered ID could be another patient's.
        return _encoded(worklist, flag, control_id, "UNICODE UTF-8")


def _encoded(worklist: Worklist, flag: Flag, control_id: str, character_set: str) -> bytes:
    header, codec = flag.header, HL7_CHARACTER_SETS[character_set]
    time = f"{datetime.now(UTC):%Y%m%d%H%M%S%z}"
    acknowledge = "AL" if worklist.require_application_ack else ""
    message_header = {
        2: "^~\\&",
        3: worklist.sending_application,
        4: worklist.sending_facility,
        5: worklist.receiving_application,
        6: worklist.receiving_facility,
        7: time,
        9: "ORU^R01^ORU_R01",
        10: control_id,
        11: worklist.processing_id,
        12: "2.5.1",
        15: acknowledge,
        16: acknowledge,
        18: character_set,
    }
    segments = [_segment("MSH", message_header, first=2)]  # MSH-1 is the separator itself.
    if header.patient_id:  # PID cannot do without one, but the message can do without PID.
        patient = {
            1: "1",
            3: _patient_identifier(header),
            5: _name(header.patient_name.encode(codec, "replace").decode(codec)),
            7: header.birth_date,
            8: header.sex,
        }
        segments += [_segment("PID", patient), _segment("PV1", {1: "1", 2: "U"})]
    request = {
        1: "1",
        3: escape(header.accession),
        4: f"TRIAGE^Chest X-ray triage (AI)^{_LOCAL}",
        7: header.study_date,
        18: escape(header.accession),
        22: time,
        24: "RAD",
        25: worklist.result_status,
        27: "^^^^^" + worklist.priority.partition("^")[0],
    }
    segments += [_segment("OBR", request), _segment("TQ1", {1: "1", 9: worklist.priority})]
    for number, fields in enumerate(_observations(worklist, flag), 1):
        segments.append(_segment("OBX", {1: str(number), 11: worklist.result_status, **fields}))
    return "".join(segments).encode(codec)


def _observations(worklist: Worklist, flag: Flag) -> list[dict[int, str]]:
    reading = flag.reading
    assert reading.most_urgent
    finding = _observation(Code("121071", "Finding", "DCM"), code_of(reading.most_urgent.finding))
    ending = f". {wording.DISCLAIMER}"
    comment = wording.headline(reading, _LONGEST_ST - len(ending)) + ending
    return [
        _observation(Code("113014", "Study", "DCM"), flag.header.study_uid),
        finding | {8: worklist.abnormal_flag},
        *(_observation(each.name, each.share) for each in documented.observations(reading)),
        _observation(Code("MODEL", "Model version"), reading.version_id),
        _observation(Code("COMMENT", "Comment"), comment),
        _observation(Code("SCOPE", "Scope"), wording.scope(reading, _LONGEST_ST)),
        *(() if documented.covers_version(reading) else _by_finding(reading)),
    ]


def _by_finding(reading: Reading) -> Iterator[dict[int, str]]:
    already_scored = documented.assessments(reading)
    for each in reading.assessments.values():
        finding, title = each.finding, each.finding.title
        yield _observation(name_code("BAND", finding, f"{title} band"), band_code(each.band))
        if each.flagged:
            yield _observation(name_code("FOUND", finding, f"{title} found"), code_of(finding))
        if zone := wording.zone_of(reading, each):
            yield _observation(name_code("ZONE", finding, f"{title} zone"), zone)
        if each not in already_scored:
            yield _observation(name_code("SCORE", finding, f"{title} score"), each.score)
            threshold = name_code("THRESH", finding, f"{title} threshold")
            yield _observation(threshold, finding.threshold.flag)


def _observation(name: Code, value: Code | str | float) -> dict[int, str]:
    match value:
        case Code():
            kind, text = "CE", _coded(value)
        case str():
            kind, text = "ST", escape(value)
        case _:
            kind, text = "NM", f"{value:.4f}"
    return {2: kind, 3: _coded(name), 5: text}


def _coded(code: Code) -> str:
    return "^".join(map(escape, (code.value, code.meaning, code.scheme)))


def _patient_identifier(header: Header) -> str:
    """The ID, its assigning authority and its type, as PS3.3 table 10-18 maps them to CX."""
    issuer = header.issuer, header.issuer_universal_id, header.issuer_universal_id_type
    authority = "&".join(map(escape, issuer)).rstrip("&")
    return f"{escape(header.patient_id)}^^^{authority}^{escape(header.patient_id_type)}".rstrip("^")


def _name(dicom_name: str) -> str:
    """DICOM has the prefix before the suffix, and HL7 the reverse. The first spelling is used."""
    spelling = next((each for each in dicom_name.split("=") if each.strip("^ ")), "")
    family, given, middle, prefix, suffix, *_ = [*spelling.split("^"), "", "", "", ""]
    name = "^".join(map(escape, (family, given, middle, suffix, prefix))).rstrip("^")
    return name or "^^^^^^U"  # The field is required, and U is the type "unspecified".


def _segment(name: str, fields: Mapping[int, str], first: int = 1) -> str:
    return "|".join([name, *(fields.get(n, "") for n in range(first, max(fields) + 1))]) + "\r"
