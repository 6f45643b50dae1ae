from contextlib import suppress

import cv2
import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.pixels import apply_modality_lut, apply_windowing

from cxr_node.errors import Declined, Unreadable
from tests.pixels.pictures import CHEST, NO_WINDOW, assert_shows, picture_of, rendered
from tests.support.radiographs import chest_pixels, encapsulated, radiograph

RAMP = np.arange(4096)


def table(entries, bits, first=0, count=None, dtype="<u2"):
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [(count or len(entries)) % 65536, first % 65536, bits])
    item.add_new("LUTData", "OW", np.asarray(entries).astype(dtype).tobytes())
    return [item]


@settings(max_examples=150)
@given(
    bits=st.integers(8, 16),
    signed=st.booleans(),
    inverted=st.booleans(),
    spare_bits=st.sampled_from(["clear", "overlay", "noise", "sign", "below"]),
    slope=st.sampled_from([1, 0.25, 3, -1]),
    intercept=st.integers(-5000, 5000),
    windowed=st.booleans(),
    codec=st.sampled_from([None, lambda words: imagecodecs.jpegls_encode(words, out=2**20)]),
)
def test_one_picture_however_its_values_are_stored(
    bits, signed, inverted, spare_bits, slope, intercept, windowed, codec
):
    top, offset = 2**bits - 1, 2 ** (bits - 1) * signed
    brightness = CHEST / 4095
    values = np.rint((1 - brightness if inverted != (slope < 0) else brightness) * top) - offset
    words = values.astype(np.int64) & (0xFFFF if spare_bits == "sign" else top)
    shift = 16 - bits if spare_bits == "below" else 0
    if spare_bits == "overlay":
        words[40:90, 30:200] |= 1 << bits
    elif spare_bits == "noise":
        words |= np.random.default_rng(0).integers(0, 256, words.shape) << bits
    words = (words << shift).astype(np.uint16)
    window = {
        "WindowCenter": (top / 2 - offset) * slope + intercept,
        "WindowWidth": top * abs(slope),
        "VOILUTFunction": "LINEAR_EXACT",
    }
    source = radiograph(
        words,
        BitsStored=bits,
        HighBit=bits - 1 + shift,
        PixelRepresentation=int(signed),
        PhotometricInterpretation="MONOCHROME1" if inverted else "MONOCHROME2",
        RescaleSlope=slope,
        RescaleIntercept=intercept,
        **window if windowed else NO_WINDOW,
    )
    image = rendered(encapsulated(source, uid.JPEGLSLossless, codec(words)) if codec else source)
    assert_shows(image.picture)
    assert not image.notes


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_windows_agree_with_pydicom(function):
    source = radiograph(
        CHEST, WindowCenter=4800, WindowWidth=5000, VOILUTFunction=function, RescaleSlope=2,
        RescaleIntercept=-1000,
    )  # fmt: skip
    windowed = apply_windowing(apply_modality_lut(CHEST, source), source)
    assert_shows(picture_of(source), (windowed + 1000) / 2)


@pytest.mark.parametrize(
    ("photometric", "shape", "conflict"),
    [
        ("MONOCHROME1", "INVERSE", False),
        ("MONOCHROME1", "IDENTITY", True),
        ("MONOCHROME2", "IDENTITY", False),
        ("MONOCHROME2", "INVERSE", True),
    ],
)
def test_photometric_interpretation_decides_polarity(photometric, shape, conflict):
    pixels = 4095 - CHEST if photometric == "MONOCHROME1" else CHEST
    image = rendered(
        radiograph(pixels, PhotometricInterpretation=photometric, PresentationLUTShape=shape)
    )
    assert_shows(image.picture)
    assert any("Presentation LUT Shape" in note for note in image.notes) == conflict


def test_unknown_polarity_is_not_guessed():
    with pytest.raises(Declined, match="bright or dark"):
        rendered(radiograph(CHEST, PhotometricInterpretation=...))


SQUARES = RAMP**2 / 4095  # undoes the square root that the stored values get below
TABLES = {
    "12 bits": {"VOILUTSequence": table(SQUARES, 12)},
    "12 bits declared 16": {"VOILUTSequence": table(SQUARES, 16)},
    "8 bits in words": {"VOILUTSequence": table(np.rint(SQUARES / 4095 * 255), 8)},
    "8 bits packed": {"VOILUTSequence": table(np.rint(SQUARES / 4095 * 255), 8, dtype="u1")},
    "65536 entries": {"VOILUTSequence": table(np.r_[SQUARES * 16, np.full(61440, 65520)], 16)},
    "one entry short": {"VOILUTSequence": table(SQUARES[:-1], 12, count=4096)},
    "after a rescale": {
        "VOILUTSequence": table(SQUARES, 12, first=-1024),
        "RescaleSlope": 1,
        "RescaleIntercept": -1024,
    },
    "modality": {"ModalityLUTSequence": table(SQUARES, 12)},
}


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize("name", TABLES)
def test_look_up_tables_are_applied(name, syntax):
    source = radiograph(np.rint(np.sqrt(CHEST * 4095.0)).astype(np.uint16), **TABLES[name])
    source.file_meta.TransferSyntaxUID = syntax
    assert_shows(rendered(source).picture)


@pytest.mark.parametrize(
    "header",
    [
        {"WindowWidth": 0},
        {"WindowWidth": -4096},
        {"WindowCenter": 30000},
        {"WindowCenter": 100, "WindowWidth": 200},
        {"WindowCenter": 32768, "WindowWidth": 65536},
        {"WindowCenter": [9000, 2048], "WindowWidth": [10, 4096]},
        {"RescaleSlope": 0, "RescaleIntercept": 0},
        {"RescaleSlope": None},
        {"RescaleSlope": b"NaN"},
        {"VOILUTSequence": table(RAMP[:1000], 12, count=4096)},
        {"VOILUTSequence": table(np.zeros(4096), 12)},
        {"VOILUTSequence": table(RAMP * 37 % 4096, 12)},
        {"VOILUTSequence": [Dataset()]},
        {"ModalityLUTSequence": [Dataset()]},
    ],
)
def test_an_unusable_transformation_is_passed_over_and_noted(header):
    image = rendered(radiograph(CHEST, **header))
    assert_shows(image.picture)
    assert image.notes


@pytest.mark.parametrize(
    ("pixels", "header", "note"),
    [
        (CHEST, {"HighBit": 15}, "High Bit"),
        (CHEST, {"BitsStored": 11, "HighBit": 10}, "Bits Stored"),
        (
            CHEST,
            {"BitsStored": 11, "HighBit": 10, "WindowCenter": 1024, "WindowWidth": 2048},
            "Bits",
        ),
        (CHEST << 4, {"BitsStored": 8, "HighBit": 7, **NO_WINDOW}, "Bits Stored"),
        (CHEST << 4, NO_WINDOW, "Bits Stored"),
        (CHEST, {"PixelRepresentation": 1}, "Pixel Representation"),
        (CHEST - 2048, {"WindowCenter": 0}, "Pixel Representation"),
        (CHEST - 2048, {"BitsStored": 16, "HighBit": 15, **NO_WINDOW}, "Pixel Representation"),
    ],
)
def test_bit_fields_that_the_pixels_refute_are_put_right(pixels, header, note):
    image = rendered(radiograph(pixels, **header))
    assert_shows(image.picture)
    assert note in image.notes[0]


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("side", [255, 1000])
@pytest.mark.parametrize(("declared", "used"), [(8, 12), (10, 12), (10, 14), (12, 14), (12, 15)])
def test_a_bit_count_that_is_short_by_any_number_is_put_right(declared, used, side, signed):
    chest = chest_pixels(side)
    values = np.rint(chest / 4095 * (2**used - 1)).astype(int) - signed * 2 ** (used - 1)
    header = {"BitsStored": declared, "HighBit": declared - 1, "PixelRepresentation": int(signed)}
    image = rendered(radiograph(values.astype(np.uint16), **header, **NO_WINDOW))
    assert_shows(image.picture, chest)
    assert image.notes == (f"Bits Stored is {declared}, but the pixels use {used}",)


@pytest.mark.parametrize("side", [1100, 2100])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
def test_every_type_of_sample_is_shrunk_alike(dtype, side):
    limits, chest = np.iinfo(dtype), chest_pixels(side)
    values = np.rint(chest / 4095 * (limits.max - limits.min) + limits.min).astype(dtype)
    header = {"BitsStored": limits.bits, "HighBit": limits.bits - 1, **NO_WINDOW}
    source = radiograph(values, PixelRepresentation=int(limits.min < 0), **header)
    assert_shows(rendered(source).picture, picture_of(radiograph(chest)) / 255 * 4095, within=0.7)


def test_white_lettering_on_black_is_not_taken_for_a_wrong_sign():
    lettered = CHEST.copy()
    lettered[:60] = 0
    lettered[:60, ::4] = 4095
    assert_shows(rendered(radiograph(lettered)).picture, lettered)


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("inverted", [True, False])
def test_padding_does_not_flatten_the_anatomy(declared, inverted):
    source = radiograph(
        np.pad(4095 - CHEST if inverted else CHEST, 60, constant_values=65535),
        PhotometricInterpretation="MONOCHROME1" if inverted else "MONOCHROME2",
        BitsStored=16,
        HighBit=15,
        **NO_WINDOW,
    )
    if declared:
        source.add_new("PixelPaddingValue", "US", 65535)
    image = rendered(source)
    picture = image.picture
    assert not image.notes
    assert_shows(picture[62:-62, 62:-62], CHEST[2:-2, 2:-2])
    assert (picture[:60] == (0 if declared or inverted else 255)).all()


def test_clipped_anatomy_at_the_padding_value_is_not_blacked_out():
    clipped = np.minimum(CHEST * 1.15, 4095).astype(np.uint16)
    source = radiograph(clipped)
    source.add_new("PixelPaddingValue", "US", 4095)
    assert_shows(rendered(source).picture, clipped)


def test_a_narrow_range_without_a_window_is_stretched():
    picture = rendered(radiograph(CHEST // 8 + 3000, **NO_WINDOW)).picture
    assert np.corrcoef(picture.ravel(), CHEST.ravel())[0, 1] > 0.995
    assert np.ptp(picture) == 255


def test_a_small_field_on_a_large_plate_keeps_its_window():
    plate = np.pad(CHEST // 2, 300)
    assert_shows(rendered(radiograph(plate)).picture, plate)


def test_a_blank_image_is_declined():
    with pytest.raises(Declined, match="blank"):
        rendered(radiograph(np.full_like(CHEST, 700)))


@pytest.mark.parametrize("side", [1024, 1025, 2047, 3001])
def test_a_large_image_is_shrunk_in_proportion(side):
    pixels = cv2.resize(chest_pixels(), (side * 3 // 4, side))
    expected = cv2.resize(
        pixels, (round(side * 3 // 4 * 1024 / side), 1024), None, 0, 0, cv2.INTER_AREA
    )
    assert_shows(picture_of(radiograph(pixels)), expected, within=0.7)


@pytest.mark.parametrize(
    "header",
    [
        {"PixelSpacing": [0.1, 0.2]},
        {"PixelAspectRatio": [1, 2]},
        {"PixelSpacing": [0, 0], "ImagerPixelSpacing": [0.1, 0.2]},
    ],
)
def test_oblong_pixels_are_made_square(header):
    assert_shows(rendered(radiograph(np.repeat(CHEST, 2, axis=0), **header)).picture)


NUMBERS = st.sampled_from([b"", b"0", b"1", b"-1", b"0.001", b"2048", b"70000", b"1e300", b"1\\2"])
WORDS = st.sampled_from([0, 1, 7, 8, 12, 15, 16, 4095, 65535])


@settings(max_examples=300)
@given(
    dtype=st.sampled_from([np.uint8, np.uint16]),
    columns=st.sampled_from([65, 1100, 2101]),
    samples=st.sampled_from([1, 1, 1, 3]),
    scale=st.sampled_from([1 / 2048, 1 / 16, 1, 16]),
    photometric=st.sampled_from(
        ["MONOCHROME1", "MONOCHROME2", "RGB", "YBR_FULL", "YBR_FULL_422", "PALETTE COLOR"]
    ),
    words=st.dictionaries(
        st.sampled_from(
            [
                "BitsStored", "HighBit", "PixelRepresentation", "PlanarConfiguration",
                "PixelPaddingValue", "PixelPaddingRangeLimit",
            ]
        ),
        WORDS,
    ),
    numbers=st.dictionaries(
        st.sampled_from(
            ["WindowCenter", "WindowWidth", "RescaleSlope", "RescaleIntercept", "PixelSpacing"]
        ),
        NUMBERS,
    ),
)  # fmt: skip
def test_any_description_of_the_pixels_gives_a_picture_or_a_reason(
    dtype, columns, samples, scale, photometric, words, numbers
):
    grey = (cv2.resize(CHEST, (columns, 67)) * float(scale)).astype(int).astype(dtype)
    source = radiograph(
        np.dstack([grey] * samples),
        SamplesPerPixel=samples,
        PhotometricInterpretation=photometric,
        **numbers,
    )
    for keyword, value in words.items():
        source.add_new(keyword, "US", value)
    with suppress(Declined, Unreadable):
        picture = rendered(source).picture
        assert (picture.dtype, picture.ndim) == (np.uint8, 2)
        assert max(picture.shape) <= 1024


BRIGHTENED = np.rint(np.sqrt(CHEST / 4095) * 4095).astype(np.uint16)


@pytest.mark.parametrize("signed", [0, 1])
def test_a_voi_table_takes_the_unsigned_output_of_a_modality_table(signed):
    source = radiograph(
        BRIGHTENED.astype(np.int16) - 2048 * signed,
        PixelRepresentation=signed,
        ModalityLUTSequence=table(RAMP + 40000, 16, -2048 * signed),
        VOILUTSequence=table(np.rint(RAMP**2 / 4095), 12, 40000),
    )
    assert_shows(rendered(source).picture)


@pytest.mark.parametrize("polarity", ["MONOCHROME1", "MONOCHROME2"])
def test_a_falling_presentation_table_inverts_once(polarity):
    falling = table(np.rint(RAMP[::-1] ** 2 / 4095), 12)
    negative = radiograph(
        4095 - BRIGHTENED, PhotometricInterpretation=polarity, PresentationLUTSequence=falling
    )
    assert_shows(rendered(negative).picture)


def test_a_presentation_table_of_any_length_follows_the_window():
    curve = table(np.linspace(0, 1, 256) ** 2 * 65535, 16)
    assert_shows(rendered(radiograph(BRIGHTENED, PresentationLUTSequence=curve)).picture)
