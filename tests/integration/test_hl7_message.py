import hl7
import pytest
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset

from cxr_node.delivery.flag import Flag
from cxr_node.delivery.hl7 import escape, oru_r01
from cxr_node.dicom.header import Header
from cxr_node.settings.notices import Worklist
from tests.support.outbox import small_image
from tests.support.readings import FOUR, TWENTY, finding_of, reading

UTF8 = {"SpecificCharacterSet": "ISO_IR 192"}


def message(worklist=None, finding="pneumonia", said=None, **attributes):
    flag = Flag(1, Header.of(small_image(**attributes)), said or reading(finding))
    return oru_r01(Worklist(**worklist or {}), flag, "0123456789abcdef0123")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"finding": "covid19"},
        {"said": reading("covid19", TWENTY, {each.key: 0.95 for each in TWENTY})},
        {"PatientID": "A|B&C", "AccessionNumber": "X^Y~Z"},
        {"PatientName": "Yamada^Tarou=山田^太郎", **UTF8},
        {"PatientName": "", "PatientBirthDate": "", "PatientSex": "", "StudyDate": ""},
        {"PatientID": "", "AccessionNumber": ""},
        {"worklist": {"sending_facility": "A^1.2.3^ISO", "require_application_ack": True}},
    ],
)
def test_it_passes_strict_validation(options):
    parsed = parse_message(message(**options).decode(), validation_level=VALIDATION_LEVEL.STRICT)
    assert (parsed.name, parsed.version) == ("ORU_R01", "2.5.1")
    assert parsed.validate()


def test_it_says_who_which_study_what_and_how_urgent():
    worklist = {"receiving_application": "RIS", "sending_facility": "NORTH", "priority": "A^ASAP"}
    read = hl7.parse(message(worklist, PatientName="A^B^C^Dr^Jr", StudyInstanceUID="1.2.3"))
    expected = {
        "MSH.F4": "NORTH",
        "MSH.F5": "RIS",
        "MSH.F18": "UNICODE UTF-8",
        "PID.F3.R1.C1": "INV-4711",
        "PID.F3.R1.C4": "NORTHSIDE",
        "PID.F5.R1.C4": "Jr",
        "PID.F5.R1.C5": "Dr",
        "PID.F7": "19640229",
        "OBR.F3": "ACC-0815",
        "OBR.F18": "ACC-0815",
        "OBR.F25": "P",
        "OBR.F27.R1.C6": "A",
        "TQ1.F9.R1.C1": "A",
        "OBX1.F5": "1.2.3",
        "OBX2.F5.R1.C1": "233604007",
        "OBX2.F8": "A",
        "OBX3.F5": "0.9200",
        "OBX4.F5": "0.3500",
        "OBX5.F5": "0.2100",
        "OBX6.F5": "made-up-1",
    }
    assert {key: read[key] for key in expected} == expected


@given(st.text('|^&~\\"\r\n\x0b\x1cFEX0 é山', min_size=1, max_size=12))
def test_any_text_comes_back_as_it_went_and_breaks_no_frame(text):
    escaped = escape(text)
    assert not set(escaped) & set("|^&~\r\n\x0b\x1c")
    assert escaped != '""'
    assert hl7.parse("MSH|^~\\&|").unescape(escaped) == text


@pytest.mark.parametrize("issuer", ["NORTHSIDE", ""])
def test_an_issuers_universal_id_is_carried_in_pid_3(issuer):
    item = Dataset()
    item.UniversalEntityID, item.UniversalEntityIDType, item.IdentifierTypeCode = "1.2", "ISO", "MR"
    sent = message(IssuerOfPatientID=issuer, IssuerOfPatientIDQualifiersSequence=[item]).decode()
    assert f"|INV-4711^^^{issuer}&1.2&ISO^MR|" in sent
    assert parse_message(sent, validation_level=VALIDATION_LEVEL.STRICT).validate()


def test_a_name_bends_to_the_character_set_but_an_id_does_not():
    latin = {"character_set": "8859/1"}
    read = hl7.parse(message(latin, PatientName="Müßig^山", **UTF8), encoding="latin-1")
    assert (read["MSH.F18"], str(read.segment("PID")[5])) == ("8859/1", "Müßig^?")
    read = hl7.parse(message(latin, PatientID="山1", **UTF8))
    assert (read["MSH.F18"], read["PID.F3.R1.C1"]) == ("UNICODE UTF-8", "山1")


def test_a_childs_message_does_not_mention_covid19():
    assert b"COVID" not in message(said=reading(findings=FOUR, child=True))


def observations(said):
    segments = hl7.parse(message(said=said)).segments("OBX")
    by_code = {str(each[3]).split("^")[0]: str(each[5]) for each in segments}
    assert len(by_code) == len(segments)
    return by_code


def test_further_findings_follow_the_documented_segments():
    read = observations(reading("none", FOUR, {"effusion": 0.5, "cardiomegaly": 0.9}))
    assert [*read][:8] == [*observations(reading())]
    expected = {
        "121071": "60046008^Pleural effusion^SCT",
        "SCORE": "0.0700",
        "BAND-PNEUMONIA": "LOW^Low^99CXRTRIAGE",
        "BAND-EFFUSION": "BORDERLINE^Borderline^99CXRTRIAGE",
        "SCORE-EFFUSION": "0.5000",
        "THRESH-EFFUSION": "0.3500",
        "FOUND-CARDIOMEGALY": "8186001^Cardiomegaly^SCT",
    }
    assert {key: read[key] for key in expected} == expected
    assert "FOUND-PNEUMONIA" not in read


def test_a_finding_that_is_switched_off_has_no_segment():
    read = observations(reading("covid19", FOUR, {"effusion": 0.5}, off=["pneumonia"]))
    assert not {"SCORE", "THRESHOLD", "COVID19", "BAND-PNEUMONIA", "BAND-COVID19"} & {*read}


def test_a_title_stays_text():
    read = observations(reading(findings=[finding_of("own", "A|B^C & D")], scores={"own": 1}))
    assert read["121071"] == "36118008^A\\F\\B\\S\\C \\T\\ D^SCT"


def test_no_message_can_be_made_that_would_lower_a_priority():
    with pytest.raises(ValueError, match="only a flag"):
        message(finding="none")
    with pytest.raises(ValueError, match="only a flag"):
        message(said=reading("none", FOUR, {"cardiomegaly": 0.9}))
    with pytest.raises(ValueError, match="above routine"):
        Worklist(priority="R^Routine")
