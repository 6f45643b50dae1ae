"""The HL7 v2.5.1 ORU^R01 that says that a study is flagged."""

from collections.abc import Mapping
from datetime import UTC, datetime

from cxr_node.delivery.flag import Flag
from cxr_node.dicom.header import Header
from cxr_node.results import wording
from cxr_node.results.scores import PRIVATE_SCHEME as _LOCAL
from cxr_node.results.verdict import triage_score
from cxr_node.settings.notices import HL7_CHARACTER_SETS, Worklist

_FINDINGS = {
    "pneumonia": "233604007^Pneumonia^SCT",
    "covid19": "882784691000119100^Pneumonia caused by SARS-CoV-2^SCT",
}
_ESCAPES = str.maketrans(
    {"|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\", "\\": "\\E\\"}
    # These include the end of a segment and MLLP's framing bytes.
    | {chr(code): f"\\X{code:02X}\\" for code in (*range(0x20), 0x7F)}
)


def escape(text: str) -> str:
    # Two quotation marks alone would tell the receiver to delete the value that it holds.
    return "\\X22\\\\X22\\" if text == '""' else text.translate(_ESCAPES)


def oru_r01(worklist: Worklist, flag: Flag, control_id: str) -> bytes:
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
    verdict = flag.verdict
    scores = {
        "SCORE^Pneumonia score": triage_score(verdict.scores),
        "THRESHOLD^Flag threshold": verdict.flag_threshold,
    }
    if flag.covid19_score is not None:
        scores["COVID19^COVID-19 score"] = flag.covid19_score
    texts = {
        "MODEL^Model version": verdict.model_version,
        "COMMENT^Comment": f"{wording.headline(verdict.finding)}. {wording.DISCLAIMER}",
        "SCOPE^Scope": wording.SCOPE,
    }
    return [
        {2: "ST", 3: "113014^Study^DCM", 5: escape(flag.header.study_uid)},
        {
            2: "CE",
            3: "121071^Finding^DCM",
            5: _FINDINGS[verdict.finding],
            8: worklist.abnormal_flag,
        },
        *({2: "NM", 3: f"{code}^{_LOCAL}", 5: f"{value:.4f}"} for code, value in scores.items()),
        *({2: "ST", 3: f"{code}^{_LOCAL}", 5: escape(text)} for code, text in texts.items()),
    ]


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
