import io
import warnings

import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.dataset import Dataset

from cxr_node.dicom.header import read_dataset
from cxr_node.errors import Unreadable
from tests.results.objects import (
    SMALL,
    every_kind,
    not_analysed,
    parsed,
    received,
    run_on,
    validator_errors,
)
from tests.support.radiographs import file_bytes, radiograph

IDENTITY = ("PatientName", "PatientID", "IssuerOfPatientID", "AccessionNumber", "StudyInstanceUID")
OPTIONAL = (
    "PatientBirthDate", "PatientSex", "PatientAge", "StudyDate", "StudyTime", "PatientOrientation",
    "TimezoneOffsetFromUTC", "BurnedInAnnotation", "LossyImageCompression", "PatientWeight",
)  # fmt: skip


def all_results(source):
    return every_kind(source) + not_analysed(source)


def identity_bytes(dataset):
    elements = (dataset.get_item(keyword) for keyword in IDENTITY)
    return [((each and each.value) or b"").rstrip(b" \0") for each in elements]


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Bjørn^Åse"),
        ("ISO_IR 126", "Διονύσιος^Παπάς"),
        ("ISO_IR 127", "قباني^لنزار"),
        ("ISO_IR 144", "Иванов^Пётр"),
        ("ISO_IR 192", "Nguyễn^Đức"),
        ("GB18030", "王^小东"),
        ("GB18030", "陳^淺"),
        (["", "ISO 2022 IR 87"], "Yamamoto^Ken=山本^健"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎"),
        (["ISO 2022 IR 13", "ISO 2022 IR 87"], "ﾔﾏﾀﾞ^ﾀﾛｳ=山田^太郎"),
        (["", "ISO 2022 IR 149"], "Hong^Gildong=洪^吉洞=홍^길동"),
    ],
)
def test_identity_reaches_every_result_in_any_character_set(character_set, name):
    issuer = name.split("^")[-1]
    source = radiograph(
        SMALL, SpecificCharacterSet=character_set, PatientName=name, IssuerOfPatientID=issuer
    )
    for form in (source, read_dataset(file_bytes(source))):
        for dataset in map(parsed, all_results(form)):
            assert [dataset[k].value for k in IDENTITY] == [source[k].value for k in IDENTITY]


@pytest.mark.parametrize(
    ("character_set", "codec", "name"),
    [(["", "ISO 2022 IR 87"], "iso2022_jp", "山本^健"), ("GB18030", "gb18030", "陳^淺")],
)
def test_a_character_with_a_backslash_byte_in_it_is_written_in_utf8(character_set, codec, name):
    assert b"\\" in name.encode(codec)
    for result in every_kind(received(SpecificCharacterSet=character_set, PatientName=name)):
        assert parsed(result).SpecificCharacterSet == "ISO_IR 192"
        assert name.encode() in result.data
        assert validator_errors(result) == []


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("declared", "written"),
    [
        (..., None),
        (b"ISO_IR 192", "ISO_IR 192"),
        (b"ISO IR 100", "ISO_IR 100"),
        (b"ISO_IR 6", None),
        (b"KOI8", "KOI8"),
    ],
)
def test_bytes_under_an_absent_false_or_misspelt_character_set_are_kept(declared, written):
    name = "王^小东".encode("gbk")
    for result in all_results(received(SpecificCharacterSet=declared, PatientName=name)):
        assert identity_bytes(parsed(result))[0] == name
        assert parsed(result).get("SpecificCharacterSet") == written


@settings(max_examples=40)
@given(st.fixed_dictionaries(dict.fromkeys(IDENTITY[:4], st.binary(max_size=80))))
def test_any_identity_is_repeated_byte_for_byte_without_a_warning(values):
    data = file_bytes(radiograph(SMALL, StudyInstanceUID=b"1.02.../etc" + b"7" * 60, **values))
    with warnings.catch_warnings(action="error"):
        results = all_results(read_dataset(data))
    for result in results:
        assert identity_bytes(parsed(result)) == identity_bytes(pydicom.dcmread(io.BytesIO(data)))


@settings(max_examples=40)
@given(
    st.dictionaries(
        st.sampled_from(OPTIONAL),
        st.just(...)
        | st.binary(max_size=12)
        | st.text("0123456789-+:. YMDLPFHRUm\\", max_size=14).map(str.encode)
        | st.sampled_from([b"Male", b"20260230", b"240000", b"56", b"LP\\F", b"L\\R", b"+0530"]),
        min_size=4,
    )
)
def test_malformed_values_never_stop_or_spoil_a_result(values):
    for result in every_kind(received(**values))[:2]:
        assert validator_errors(result) == []


def test_results_are_valid_with_every_type_2_attribute_absent():
    absent = (*IDENTITY[:4], *OPTIONAL, "StudyID", "ReferringPhysicianName")
    for result in all_results(received(**dict.fromkeys(absent, ...))):
        assert validator_errors(result) == []


def test_descriptions_that_would_be_invalid_are_left_out():
    source = received(
        StudyID=b"1" * 17, StudyDescription=b"PA\\LAT", ReferringPhysicianName=b"A\\B"
    )
    for result in every_kind(source):
        assert validator_errors(result) == []


def test_the_study_and_its_institution_are_named_as_in_the_source():
    for ds in map(parsed, all_results(received(StudyDescription="CXR", InstitutionName="North"))):
        assert (ds.StudyID, ds.StudyDescription, ds.InstitutionName) == ("7", "CXR", "North")


def test_what_has_one_meaning_is_repaired():
    source = received(
        PatientSex=b"male", PatientAge=b"56", StudyDate=b"2026-01-31", StudyTime=b"12:30:00"
    )
    for ds in map(parsed, every_kind(source)):
        assert (ds.PatientSex, ds.PatientAge) == ("M", "056Y")
        assert (ds.StudyDate, ds.StudyTime) == ("20260131", "123000")


@pytest.mark.parametrize(("stated", "kept"), [(b"LP\\F", ["LP", "F"]), (b"L\\R", ""), (..., "")])
def test_the_heatmap_repeats_the_orientation_and_never_invents_one(stated, kept):
    assert parsed(every_kind(received(PatientOrientation=stated))[1]).PatientOrientation == kept


def test_the_issuers_universal_ids_are_repeated():
    issuer = Dataset()
    issuer.UniversalEntityID, issuer.UniversalEntityIDType = "1.2.3.4", "ISO"
    source = received(
        IssuerOfPatientIDQualifiersSequence=[issuer], IssuerOfAccessionNumberSequence=[issuer]
    )
    for result in every_kind(source):
        assert validator_errors(result) == []
        dataset = parsed(result)
        assert dataset.IssuerOfPatientIDQualifiersSequence[0] == issuer
        assert dataset.IssuerOfAccessionNumberSequence[0] == issuer


@pytest.mark.parametrize("study", [..., b"", b"  "])
@pytest.mark.parametrize("build", [every_kind, not_analysed])
def test_a_result_with_no_study_to_go_to_is_a_visible_failure(study, build):
    with pytest.raises(Unreadable, match="Study Instance UID"):
        build(received(StudyInstanceUID=study))


def test_a_source_with_no_series_still_gets_a_readable_report():
    report = every_kind(received(SeriesInstanceUID=...))[0]
    assert run_on(report, "dsrdump").returncode == 0
