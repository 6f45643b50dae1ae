import subprocess

import cv2
import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from cxr_node.dicom.header import Header, read_dataset
from cxr_node.dicom.sop_classes import (
    JPEG_XL,
    JPEG_XL_FROM_JPEG,
    JPEG_XL_LOSSLESS,
    TRANSFER_SYNTAXES,
)
from cxr_node.errors import Declined, Unreadable
from cxr_node.pixels import image_of, open_image
from tests.pixels.pictures import CHEST, assert_shows, rendered
from tests.support.programs import require
from tests.support.radiographs import (
    chest_pixels,
    encapsulated,
    file_bytes,
    radiograph,
    sample_path,
)


def jpeg_2000(pixels, bits=12, **options):
    options = {"codecformat": "j2k", "reversible": True} | options
    return imagecodecs.jpeg2k_encode(pixels, bitspersample=bits, **options)


def jpeg_lossless(pixels, bits=12, predictor=1):
    return imagecodecs.jpeg8_encode(pixels, lossless=True, predictor=predictor, bitspersample=bits)


def jpeg_xl(pixels, bits=12, **options):
    return imagecodecs.jpegxl_encode(pixels, bitspersample=bits, effort=3, **options)


# An independent implementation writes all that it can.
DCMTK = {
    uid.ExplicitVRLittleEndian: ("dcmconv", "+te"),
    uid.ImplicitVRLittleEndian: ("dcmconv", "+ti"),
    uid.ExplicitVRBigEndian: ("dcmconv", "+tb"),
    uid.DeflatedExplicitVRLittleEndian: ("dcmconv", "+td"),
    uid.RLELossless: ("dcmcrle", "+fs", "16"),
    uid.JPEGLosslessSV1: ("dcmcjpeg", "+e1", "+fs", "16"),
    uid.JPEGLossless: ("dcmcjpeg", "+el"),
    uid.JPEGExtended12Bit: ("dcmcjpeg", "+ee"),
    uid.JPEGBaseline8Bit: ("dcmcjpeg", "+eb"),
    uid.JPEGLSLossless: ("dcmcjpls", "+el"),
    uid.JPEGLSNearLossless: ("dcmcjpls", "+en"),
}
ENCODERS = {
    uid.JPEG2000Lossless: jpeg_2000,
    uid.JPEG2000: lambda pixels, bits: jpeg_2000(pixels, bits, reversible=False, level=55),
    uid.HTJ2KLossless: lambda pixels, _: imagecodecs.htj2k_encode(pixels, reversible=True),
    uid.HTJ2KLosslessRPCL: lambda pixels, _: imagecodecs.htj2k_encode(pixels, reversible=True),
    uid.HTJ2K: lambda pixels, _: imagecodecs.htj2k_encode(pixels, 0.0002, reversible=False),
    JPEG_XL_LOSSLESS: lambda pixels, bits: jpeg_xl(pixels, bits, lossless=True),
    JPEG_XL: lambda pixels, bits: jpeg_xl(pixels, bits, distance=0.3, usecontainer=True),
    JPEG_XL_FROM_JPEG: lambda pixels, _: imagecodecs.jpegxl_encode_jpeg(
        imagecodecs.jpeg8_encode(pixels, 95)
    ),
}


def converted(dataset, folder, program, *options):
    (folder / "in.dcm").write_bytes(file_bytes(dataset))
    subprocess.run([require(program), *options, "in.dcm", "out.dcm"], cwd=folder, check=True)
    return folder / "out.dcm"


@pytest.mark.parametrize("bits", [8, 12])
@pytest.mark.parametrize("syntax", TRANSFER_SYNTAXES, ids=lambda syntax: syntax.keyword)
def test_every_listed_syntax_gives_the_same_picture(syntax, bits, tmp_path):
    bits = 8 if syntax == JPEG_XL_FROM_JPEG else bits
    pixels = CHEST if bits == 12 else np.rint(CHEST / 4095 * 255).astype(np.uint8)
    source = radiograph(pixels)
    if syntax in DCMTK:
        image = open_image(converted(source, tmp_path, *DCMTK[syntax]))
    else:
        image = rendered(encapsulated(source, syntax, ENCODERS[syntax](pixels, bits)))
    assert image.dataset.file_meta.TransferSyntaxUID == syntax
    lossless = TRANSFER_SYNTAXES.index(syntax) < TRANSFER_SYNTAXES.index(uid.JPEGLSNearLossless)
    assert_shows(image.picture, within=0.3 if lossless else 1.6)
    assert not image.notes


@pytest.mark.parametrize("syntax", ["+ti", "+te", "+tb"])
def test_a_bare_data_set_is_read(syntax, tmp_path):
    assert_shows(
        open_image(converted(radiograph(CHEST), tmp_path, "dcmconv", "-F", syntax)).picture
    )


@pytest.mark.parametrize("name", ["RG1_J2KR.dcm", "RG1_J2KI.dcm"])
def test_real_jpeg_2000_matches_its_uncompressed_original(name):
    original = open_image(sample_path("RG1_UNCR.dcm")).picture
    picture = open_image(sample_path(name)).picture
    assert picture.shape == (978, 921)
    assert np.abs(cv2.resize(picture, original.shape[::-1]).astype(int) - original).mean() < 1.5


@settings(max_examples=12)
@given(
    columns=st.integers(125, 132),
    rows=st.sampled_from([1281, 2561, 2562, 2563]),
    form=st.sampled_from(["12 bits", "16 bits", "8 bits", "jp2", "high throughput"]),
)
def test_jpeg_2000_of_any_size_is_decoded_at_a_lower_resolution(columns, rows, form):
    pixels = cv2.resize(CHEST, (columns, rows))
    stored = (pixels >> 4).astype(np.uint8) if form == "8 bits" else pixels
    frame = {
        "12 bits": lambda: jpeg_2000(stored, resolutions=3),
        "16 bits": lambda: jpeg_2000(stored, 16, resolutions=3),
        "8 bits": lambda: jpeg_2000(stored, 8, resolutions=3),
        "jp2": lambda: jpeg_2000(stored, codecformat="jp2", resolutions=3),
        "high throughput": lambda: imagecodecs.htj2k_encode(stored, reversible=True),
    }[form]()
    picture = rendered(encapsulated(radiograph(stored), uid.JPEG2000Lossless, frame)).picture
    assert len(picture) < 1024
    step = round(rows / len(picture))
    assert_shows(picture, pixels[::step, ::step], within=3.5)


@pytest.mark.parametrize("side", [255, 1300])
@pytest.mark.parametrize("bit", [12, 15])
@pytest.mark.parametrize(
    "encode",
    [imagecodecs.jpegls_encode, lambda p: jpeg_2000(p, 16), lambda p: jpeg_lossless(p, 16)],
    ids=["jpeg-ls", "jpeg-2000", "jpeg"],
)
def test_an_overlay_in_unused_bits_is_masked_after_every_decoder(encode, bit, side):
    clean = np.ascontiguousarray(chest_pixels(side)[:, :200])
    marked = clean.copy()
    marked[20:60:3, 30:90] |= 1 << bit
    picture = rendered(encapsulated(radiograph(clean), uid.JPEG2000, encode(marked))).picture
    expected = rendered(radiograph(clean)).picture
    assert np.abs(picture.astype(int) - expected).max() <= 1


def test_lossy_overshoot_of_white_does_not_wrap_to_black():
    pixels = CHEST >> 2
    pixels[11:14, 30:60] = 1023
    frame = imagecodecs.jpeg8_encode(pixels, 60, bitspersample=12)
    assert imagecodecs.jpeg8_decode(frame).max() > 1023
    source = radiograph(pixels, BitsStored=10, HighBit=9, WindowCenter=512, WindowWidth=1024)
    image = rendered(encapsulated(source, uid.JPEGExtended12Bit, frame))
    assert image.picture[11:14, 30:60].min() > 200
    assert not image.notes


def test_signed_jpeg_2000_is_read():
    signed = CHEST.astype(np.int16) - 2048
    source = radiograph(signed, PixelRepresentation=1, WindowCenter=0)
    assert_shows(rendered(encapsulated(source, uid.JPEG2000Lossless, jpeg_2000(signed))).picture)


FRAMES = {
    "jpeg": lambda: imagecodecs.jpeg8_encode(CHEST, 90, bitspersample=12),
    "jpeg lossless": lambda: jpeg_lossless(CHEST),
    "jpeg-ls": lambda: imagecodecs.jpegls_encode(CHEST),
    "jpeg 2000": lambda: jpeg_2000(CHEST),
    "high throughput": lambda: imagecodecs.htj2k_encode(CHEST, reversible=True),
    "jpeg xl": lambda: jpeg_xl(CHEST, lossless=True),
}


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"], ids=["cut", "cut and closed"])
@pytest.mark.parametrize("codec", FRAMES)
def test_half_a_codestream_is_never_shown_as_a_picture(codec, ending):
    frame = bytes(FRAMES[codec]())
    with pytest.raises(Unreadable, match=r"truncated|damaged"):
        rendered(encapsulated(radiograph(CHEST), uid.JPEG2000, frame[: len(frame) // 2] + ending))


@pytest.mark.parametrize("size", [{"Rows": 250}, {"Rows": 240, "Columns": 255}], ids=str)
@pytest.mark.parametrize("codec", FRAMES)
def test_a_codestream_has_the_last_word_on_its_size(codec, size):
    image = rendered(encapsulated(radiograph(CHEST, **size), uid.JPEG2000, FRAMES[codec]()))
    assert_shows(image.picture, within=1)
    assert image.notes == ("Rows and Columns do not match the pixels, and were ignored",)


@pytest.mark.parametrize("size", [{"Columns": 236}, {"Rows": 240, "Columns": 255}], ids=str)
def test_uncompressed_rows_of_another_length_than_stated_are_not_sheared(size):
    assert_shows(rendered(radiograph(CHEST, **size)).picture)


@pytest.mark.parametrize("rows", [255, 250])
@pytest.mark.parametrize("codec", ["jpeg", "jpeg lossless", "jpeg-ls"])
def test_a_height_that_comes_after_the_scan_is_used(codec, rows):
    frame = bytes(FRAMES[codec]()).replace(b"\0\xff\0\xf0\1", b"\0\0\0\xf0\1", 1)
    assert frame != FRAMES[codec]()
    frame = frame[:-2] + b"\xff\xdc\0\4\0\xff" + frame[-2:]
    source = encapsulated(radiograph(CHEST, Rows=rows), uid.JPEGLossless, frame)
    assert_shows(rendered(source).picture, within=1)


@pytest.mark.parametrize("ending", [b"", bytes(8), b"\xfe\xff\x0d\xe0\0\0\0\0"])
def test_the_delimiter_after_the_last_fragment_is_not_needed(ending):
    source = encapsulated(radiograph(CHEST), uid.JPEGLosslessSV1, jpeg_lossless(CHEST), fragments=3)
    assert_shows(image_of(read_dataset(file_bytes(source)[:-8] + ending)).picture)


@pytest.mark.parametrize(
    "surplus", [bytes(6000), CHEST.tobytes()[:5100], bytes(CHEST.nbytes)], ids=len
)
def test_surplus_bytes_after_the_frame_are_passed_over(surplus):
    image = rendered(radiograph(CHEST, PixelData=CHEST.tobytes() + surplus))
    assert_shows(image.picture)
    assert "longer than the header" in image.notes[0]


@pytest.mark.parametrize("syntax", DCMTK, ids=lambda syntax: syntax.keyword)
def test_a_file_cut_short_fails_but_can_still_be_addressed(syntax, tmp_path):
    source = radiograph(CHEST)
    data = converted(source, tmp_path, *DCMTK[syntax]).read_bytes()
    dataset = read_dataset(data[: len(data) // 2])
    assert Header.of(dataset).study_uid == source.StudyInstanceUID
    with pytest.raises(Unreadable):
        image_of(dataset)


def test_a_second_frame_is_noticed_without_a_frame_count():
    frame = jpeg_lossless(CHEST)
    for source in (
        radiograph(CHEST, PixelData=CHEST.tobytes() * 2),
        encapsulated(radiograph(CHEST), uid.JPEGLosslessSV1, frame, frame, fragments=3),
    ):
        with pytest.raises(Declined, match="multi-frame"):
            rendered(source)


def test_more_pixels_than_rows_and_columns_hold_are_not_cropped():
    with pytest.raises(Unreadable, match="longer than the header"):
        rendered(radiograph(CHEST, Rows=200))


def test_video_is_declined():
    with pytest.raises(Declined, match="transfer syntax"):
        rendered(encapsulated(radiograph(CHEST), uid.MPEG4HP41, b"video" * 20))


@settings(max_examples=300)
@given(
    codec=st.sampled_from([None, *FRAMES]),
    damage=st.lists(st.tuples(st.integers(132, 1100), st.integers(0, 255)), min_size=1, max_size=5),
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_damage_to_the_headers_raises_only_our_own_errors(codec, damage):
    fixed = {f"{level}InstanceUID": "2.25.1" for level in ("SOP", "Series", "Study")}
    source = radiograph(CHEST, **fixed)
    data = bytearray(
        file_bytes(encapsulated(source, uid.JPEG2000, FRAMES[codec]()) if codec else source)
    )
    for position, value in damage:
        data[position] = value
    try:
        picture = image_of(read_dataset(data)).picture
    except (Declined, Unreadable) as error:
        reason = str(error)
    else:
        reason = ""
        assert picture.ndim == 2
    assert "Invented" not in reason
