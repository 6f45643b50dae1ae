"""Headers whose structure is bent are read, and those that are broken can still be answered."""

import struct
import tracemalloc
import zlib

import pytest
from pydicom import Dataset, uid

from cxr_node.dicom.attributes import items, text
from cxr_node.dicom.header import Header, read_dataset
from cxr_node.errors import Unreadable
from cxr_node.pixels import image_of
from cxr_node.results import ResultKind, build_not_analysed
from tests.pixels.pictures import CHEST, assert_shows
from tests.support.radiographs import file_bytes, radiograph

SOURCE = radiograph(CHEST)
UNDEFINED = b"\xff" * 4
SEQUENCE = b"\x08\x00\x32\x10SQ\0\0" + UNDEFINED
ITEM = b"\xfe\xff\x00\xe0" + UNDEFINED
ITEM_END, SEQUENCE_END = b"\xfe\xff\x0d\xe0\0\0\0\0", b"\xfe\xff\xdd\xe0\0\0\0\0"
CODE = b"\x08\x00\x00\x01SH\x04\x00XR01"
IMPLICIT_CODE = b"\x08\x00\x00\x01\x04\0\0\0XR01"
SIZED_ITEM = b"\xfe\xff\x00\xe0\x0c\0\0\0" + CODE
PATIENT_NAME = b"\x10\x00\x10\x00PN"


def before_the_patient(inserted):
    return file_bytes(SOURCE).replace(PATIENT_NAME, inserted + PATIENT_NAME, 1)


def assert_read_whole(data):
    assert Header.of(read_dataset(data, pixels=False)) == Header.of(SOURCE)
    dataset = read_dataset(data)
    assert_shows(image_of(dataset).picture)
    assert text(items(dataset, "ProcedureCodeSequence")[-1], "CodeValue") == "XR01"


BENT = {
    "item left open": ITEM + CODE + SEQUENCE_END,
    "first item left open": ITEM + CODE + ITEM + CODE + ITEM_END + SEQUENCE_END,
    "sequence left open": ITEM + CODE + ITEM_END,
    "sized item closed": SIZED_ITEM + ITEM_END + SEQUENCE_END,
    "stray item delimiter": SIZED_ITEM + SEQUENCE_END + ITEM_END,
    "stray sequence delimiter": SIZED_ITEM + SEQUENCE_END + SEQUENCE_END,
    "zeros for delimiters": ITEM + CODE + bytes(16),
    "implicit inside": ITEM + IMPLICIT_CODE + ITEM_END + SEQUENCE_END,
}


@pytest.mark.parametrize("fault", BENT)
def test_a_stray_or_missing_delimiter_is_read_past(fault):
    assert_read_whole(before_the_patient(SEQUENCE + BENT[fault]))


@pytest.mark.parametrize("sized", [True, False])
def test_an_unknown_sequence_in_a_big_endian_file_is_little_endian(sized):
    source = radiograph(CHEST.byteswap(), **{k: SOURCE.get(k) for k in SOURCE.dir("InstanceUID")})
    source.file_meta.TransferSyntaxUID = uid.ExplicitVRBigEndian
    content = ITEM + IMPLICIT_CODE + ITEM_END + (b"" if sized else SEQUENCE_END)
    length = struct.pack(">I", len(content)) if sized else UNDEFINED
    name = b"\x00\x10\x00\x10PN"
    sequence = b"\x00\x08\x10\x32UN\0\0" + length + content
    assert_read_whole(file_bytes(source).replace(name, sequence + name, 1))


BROKEN = {
    "nothing closed": SEQUENCE + ITEM + CODE,
    "length past the end": b"\x09\x00\x10\x10OB\0\0\0\0\0\x01",
    "length too short": b"\x08\x00\x30\x10LO\x04\x00Chest two views ",
    "wiped": bytes(200),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_header_is_not_analysed_but_is_answered_in_its_study(fault):
    data = before_the_patient(BROKEN[fault])
    with pytest.raises(Unreadable, match="header is damaged"):
        read_dataset(data)
    report = build_not_analysed(ResultKind.SR, read_dataset(data, pixels=False), "damaged", "1")
    read = Header.of(read_dataset(report.data))
    assert (read.study_uid, read.patient_id) == (SOURCE.StudyInstanceUID, SOURCE.PatientID)


@pytest.mark.parametrize("opening", [ITEM + CODE, ITEM + CODE + SEQUENCE_END], ids=["open", "shut"])
def test_an_id_from_a_broken_sequence_is_never_taken_for_the_patients(opening):
    data = before_the_patient(SEQUENCE + opening + b"\x10\x00\x20\x00LO\x06\x00MOTHER")
    data = data.replace(b"MOTHER", b"MOTHER\x10\x00\x22\x00CS\x04\x00TEXT")
    read = Header.of(read_dataset(data, pixels=False))
    assert (read.study_uid, read.patient_id) == (SOURCE.StudyInstanceUID, SOURCE.PatientID)


def of_another_study():
    item = Dataset()
    item.PatientID, item.StudyInstanceUID, item.SeriesInstanceUID = "OTHER1", "1.2.34", "1.2.35"
    return item


@pytest.mark.parametrize("undefined", [True, False])
@pytest.mark.parametrize(
    "keyword", ["RelatedSeriesSequence", "OtherPatientIDsSequence", "ModifiedAttributesSequence"]
)
def test_no_wiped_stretch_of_a_header_gives_another_patient_or_study(keyword, undefined):
    source = radiograph(CHEST, **{keyword: [of_another_study()]})
    source[keyword].is_undefined_length = undefined
    data, answered = file_bytes(source), 0
    starts = range(data.index(PATIENT_NAME), data.index(b"\x28\x00\x10\x00US"))
    for start in starts:
        read = Header.of(read_dataset(data[:start] + bytes(90) + data[start + 90 :], pixels=False))
        assert read.patient_id in (source.PatientID, "")
        assert read.study_uid in (source.StudyInstanceUID, "")
        answered += bool(read.study_uid)
    assert answered


def test_an_icon_whose_item_is_closed_early_is_not_taken_for_the_image():
    rows = b"\x28\x00\x10\x00US\x02\x00\x40\x00"
    pixels = b"\xe0\x7f\x10\x00"
    icon = rows + pixels + b"OB\0\0\2\0\0\0ab" + ITEM_END + SEQUENCE_END
    sequence = b"\x88\x00\x00\x02SQ\0\0" + UNDEFINED + ITEM + ITEM_END + icon
    with pytest.raises(Unreadable, match="header is damaged"):
        read_dataset(file_bytes(SOURCE).replace(pixels, sequence + pixels, 1))


def test_a_later_sequence_that_is_closed_early_does_not_cost_the_study():
    other_study = b"\x20\x00\x0d\x00UI\x06\x001.2.34"
    request = b"\x40\x00\x75\x02SQ\0\0" + UNDEFINED + ITEM + CODE + SEQUENCE_END + other_study
    pixels = b"\xe0\x7f\x10\x00"
    data = file_bytes(SOURCE).replace(pixels, request + ITEM_END + SEQUENCE_END + pixels, 1)
    assert Header.of(read_dataset(data, pixels=False)) == Header.of(SOURCE)


@pytest.mark.parametrize(
    ("tag", "count", "mebibytes"),
    [(0x00091000, 1, 100), (0x00082000, 1, 100), (0x00082000, 100, 1)],
)
def test_a_deflated_header_is_read_in_little_memory(tag, count, mebibytes):
    data = file_bytes(SOURCE)
    body, name = 144 + struct.unpack_from("<I", data, 140)[0], data.index(PATIENT_NAME)
    packer = zlib.compressobj(wbits=-15)

    def packed(part):
        return packer.compress(part) + packer.flush(zlib.Z_FULL_FLUSH)

    syntax = b"\x02\x00\x10\x00UI\x16\x00" + uid.DeflatedExplicitVRLittleEndian.encode()
    parts, zeros = [syntax, packed(data[body:name])], packed(bytes(1 << 20))
    for number in range(tag, tag + count):
        start = struct.pack("<HH2s2xI", *divmod(number, 1 << 16), b"OB", mebibytes << 20)
        parts += packed(start), zeros * mebibytes
    deflated = b"".join([*parts, packed(data[name:]), packer.flush()])
    tracemalloc.start()
    try:
        assert Header.of(read_dataset(deflated, pixels=False)) == Header.of(SOURCE)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()
