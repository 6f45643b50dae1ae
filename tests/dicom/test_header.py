import dataclasses
import logging
import warnings
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.dataset import Dataset

from cxr_node.dicom.header import Header, read_dataset
from cxr_node.dicom.repairs import valid_date, valid_time
from cxr_node.dicom.selection import select
from cxr_node.errors import Declined, Unreadable
from tests.support.radiographs import chest_pixels, file_bytes, radiograph

SMALL = chest_pixels(96)


def header(**attributes):
    return Header.of(read_dataset(file_bytes(radiograph(SMALL, **attributes)), pixels=False))


def test_a_header_reads_the_same_from_memory_bytes_and_a_file(tmp_path):
    source = radiograph(SMALL, ManufacturerModelName="DR 9", StationName="ROOM2")
    (tmp_path / "a.dcm").write_bytes(file_bytes(source))
    read = Header.of(source)
    assert (read.patient_name, read.patient_id, read.issuer, read.accession, read.device) == (
        "Invented^Irene", "INV-4711", "NORTHSIDE", "ACC-0815", "Invented Imaging / DR 9 / ROOM2",
    )  # fmt: skip
    for form in (tmp_path / "a.dcm", bytearray(file_bytes(source))):
        assert Header.of(read_dataset(form)) == Header.of(read_dataset(form, pixels=False)) == read


def test_pixels_are_a_view_of_the_received_bytes():
    data = file_bytes(radiograph(SMALL))
    assert read_dataset(data).PixelData.obj is data
    assert "PixelData" not in read_dataset(data, pixels=False)


def test_the_header_of_a_large_object_is_read_from_its_start_alone():
    source = radiograph(SMALL, SOPClassUID=uid.EnhancedCTImageStorage)
    source.PerFrameFunctionalGroupsSequence = [Dataset()] * 500
    source["PerFrameFunctionalGroupsSequence"].is_undefined_length = True
    assert Header.of(read_dataset(file_bytes(source)[:3000], pixels=False)) == Header.of(source)


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Bjørn^Åse"),
        ("ISO_IR 144", "Иванов^Пётр"),
        ("ISO_IR 192", "Nguyễn^Đức"),
        ("GB18030", "王^小东"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎"),
        (["", "ISO 2022 IR 149"], "Hong^Gildong=洪^吉洞=홍^길동"),
    ],
)
def test_names_are_decoded_in_their_character_set(character_set, name):
    assert header(SpecificCharacterSet=character_set, PatientName=name).patient_name == name


@pytest.mark.parametrize("escape", [b"\x1b$)A", b""], ids=["escaped", "not escaped"])
def test_a_name_in_gb_2312_is_decoded(escape):
    name = b"Li^Ming=" + escape + "李^".encode("gb2312") + escape + "明".encode("gb2312")
    read = header(SpecificCharacterSet=["", "ISO 2022 IR 58"], PatientName=name)
    assert read.patient_name == "Li^Ming=李^明"


@pytest.mark.parametrize(
    ("age", "born", "years", "child"),
    [
        (b"056Y", ..., 56, False),
        (b"6", ..., 6, True),
        (b"17 years", ..., 17, True),
        (b"018M", ..., 1.5, True),
        (b"000D", ..., 0, True),
        (b"412", ..., None, False),
        (b"old", b"00000000", None, False),
        (..., b"2007-03-14", 18, False),
        (..., b"20070315", 17.997, True),
        (..., b"20300101", None, False),
        (b"040Y", b"20200101", 40, True),
    ],
)
def test_age_comes_from_the_stated_age_or_the_birth_date(age, born, years, child):
    read = header(PatientAge=age, PatientBirthDate=born)
    assert read.age_years == (years and pytest.approx(years, abs=0.001))
    assert read.is_child == child


def test_dates_and_times_are_repaired_only_when_unambiguous():
    dates = {"2026-01-31": "20260131", "2026.01.31": "20260131"}
    dates |= dict.fromkeys(["00000000", "2026", "20260230", "01/02/2026", "01022026"], "")
    assert {each: valid_date(each) for each in dates} == dates
    times = {"12:30:05": "123005", "0930": "0930", "123005.1234567": "123005.123456"}
    times |= dict.fromkeys(["240000", "1261", "9:30", "noon", "12300599"], "")
    assert {each: valid_time(each) for each in times} == times


def test_a_header_does_not_print_its_patient():
    assert "INV" not in f"{header()!r} {header()}"


KEYWORDS = [
    "PatientName", "PatientID", "IssuerOfPatientID", "AccessionNumber", "PatientSex", "PatientAge",
    "PatientBirthDate", "StudyDate", "StudyInstanceUID", "SeriesInstanceUID", "Modality",
    "BodyPartExamined", "ViewPosition", "NumberOfFrames", "ImageType", "Rows", "StationName",
    "SeriesDescription", "AnatomicRegionSequence", "ContributingEquipmentSequence",
]  # fmt: skip


@settings(max_examples=200)
@given(
    values=st.dictionaries(st.sampled_from(KEYWORDS), st.binary(max_size=30), max_size=6),
    character_set=st.sampled_from(["", "ISO_IR 192", "GBK", ["", "ISO 2022 IR 87"], "ISO_IR 13"]),
)
def test_any_bytes_give_plain_text_and_are_never_quoted(values, character_set):
    secret = {keyword: value + b"Secret" for keyword, value in values.items()}
    data = file_bytes(radiograph(SMALL, SpecificCharacterSet=character_set, **secret))
    said, handler = [], logging.Handler()
    handler.emit = lambda record: said.append(record.getMessage())
    logging.getLogger("pydicom").addHandler(handler)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dataset = read_dataset(data, pixels=False)
        read = Header.of(dataset)
        try:
            select(dataset)
        except Declined as reason:
            said.append(str(reason))
    logging.getLogger("pydicom").removeHandler(handler)
    assert "secret" not in f"{said} {[str(each.message) for each in caught]}".lower()
    for value in dataclasses.astuple(read):
        assert b"\0" not in str(value).encode()


def test_a_header_cut_anywhere_is_read_or_unreadable():
    source = radiograph(SMALL)
    data, read = file_bytes(source), set()
    for length in range(1000):
        with suppress(Unreadable):
            read.add(Header.of(read_dataset(data[:length])))
    # Half an identifier would file a report under another patient or study.
    assert {each.study_uid for each in read} == {"", source.StudyInstanceUID}
    assert {each.patient_id for each in read} == {"", source.PatientID}
