import io

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from cxr_node.errors import Declined, NotForUs, Unreadable
from cxr_node.pixels import open_image
from tests.pixels.pictures import CHEST, NO_WINDOW, assert_shows, rendered
from tests.support.radiographs import encapsulated, file_bytes, radiograph, sample_path

GREY = np.rint(CHEST / 4095 * 255).astype(np.uint8)
NEUTRAL = np.full_like(GREY, 128)
RGB = np.dstack([GREY] * 3)


def in_colour(photometric, samples=RGB, planar=0):
    return radiograph(
        GREY,
        PixelData=samples.tobytes(),
        SamplesPerPixel=3,
        PhotometricInterpretation=photometric,
        PlanarConfiguration=planar,
        **NO_WINDOW,
    )


def saved(pixels, kind, mode=None, **options):
    image = Image.fromarray(pixels)
    image.convert(mode or image.mode).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


@pytest.fixture
def opened(tmp_path):
    def write_and_open(data):
        (tmp_path / "misnamed.txt").write_bytes(data)
        return open_image(tmp_path / "misnamed.txt")

    return write_and_open


@pytest.mark.parametrize(
    "source",
    [
        in_colour("RGB"),
        in_colour("RGB", np.stack([GREY] * 3), planar=1),
        in_colour("YBR_FULL", np.dstack([GREY, NEUTRAL, NEUTRAL])),
        in_colour("YBR_FULL_422", np.hstack([GREY.reshape(-1, 2), NEUTRAL.reshape(-1, 2)])),
    ],
    ids=["rgb", "planar", "ybr", "ybr 422"],
)
def test_grey_stored_as_colour_is_recovered(source):
    assert (rendered(source).picture == GREY).all()


@pytest.mark.parametrize("photometric", ["RGB", "YBR_FULL_422"])
@pytest.mark.parametrize(
    "frame",
    [
        saved(RGB, "JPEG", quality=95),
        saved(RGB, "JPEG", quality=95, keep_rgb=True),
        imagecodecs.jpeg8_encode(RGB, lossless=True),
        imagecodecs.jpegls_encode(RGB),
        imagecodecs.jpeg2k_encode(RGB, codecformat="j2k", reversible=True, mct=True),
    ],
    ids=["jpeg ycbcr", "jpeg rgb", "jpeg lossless", "jpeg-ls", "jpeg 2000"],
)
def test_compressed_colour_is_right_whichever_space_the_header_names(frame, photometric):
    source = encapsulated(in_colour(photometric), uid.JPEGBaseline8Bit, frame)
    assert_shows(rendered(source).picture, within=1.2)


def test_run_length_colour_is_recovered():
    source = in_colour("RGB")
    source.compress(uid.RLELossless)
    assert (rendered(source).picture == GREY).all()


def test_a_grey_palette_is_applied():
    source = radiograph(255 - GREY, PhotometricInterpretation="PALETTE COLOR", **NO_WINDOW)
    entries = (np.arange(255, -1, -1) * 257).astype("<u2").tobytes()
    for colour in ("Red", "Green", "Blue"):
        source.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        source.add_new(f"{colour}PaletteColorLookupTableData", "OW", entries)
    assert_shows(rendered(source).picture)


def test_another_products_colour_overlay_is_declined():
    overlaid = RGB.copy()
    overlaid[60:140, 40:110, 2] = 0
    with pytest.raises(Declined, match="colour"):
        rendered(in_colour("RGB", overlaid))


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("pixels", [GREY, GREY // 3 + 90], ids=["full", "faint"])
def test_an_8_bit_png_passes_through_unchanged(mode, pixels, opened):
    image = opened(saved(pixels, "PNG", mode))
    assert (image.picture == pixels).all()
    assert image.dataset is None


@pytest.mark.parametrize(
    "data",
    [
        imagecodecs.png_encode(CHEST),
        imagecodecs.png_encode(CHEST << 4),
        imagecodecs.png_encode(np.dstack([CHEST] * 3)),
        imagecodecs.jpeg8_encode(CHEST, 95, bitspersample=12),
        imagecodecs.jpeg8_encode(CHEST << 4, lossless=True, bitspersample=16),
        imagecodecs.jpeg8_encode(GREY, lossless=True),
        saved(GREY, "JPEG", quality=95),
        saved(RGB, "JPEG", quality=95, progressive=True),
        saved(RGB, "JPEG", "CMYK", quality=95),
    ],
    ids=range(9),
)
def test_png_and_jpeg_of_any_depth_give_the_same_picture(data, opened):
    assert_shows(opened(data).picture, within=1.2)


def test_a_photograph_is_turned_as_its_exif_says(opened):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert_shows(opened(saved(np.rot90(GREY), "JPEG", quality=95, exif=exif)).picture, within=1.2)


@pytest.mark.parametrize(("kind", "ending"), [("PNG", b""), ("JPEG", b""), ("JPEG", b"\xff\xd9")])
def test_half_a_file_fails(kind, ending, opened):
    data = saved(GREY, kind)
    with pytest.raises(Unreadable, match="truncated"):
        opened(data[: len(data) // 2] + ending)


@pytest.mark.parametrize(("data", "reason"), [(b"", "empty"), (b"Dear colleague," * 30, "not a")])
def test_what_is_no_image_fails(data, reason, opened):
    with pytest.raises(Unreadable, match=reason):
        opened(data)


def test_a_preamble_that_looks_like_jpeg_does_not_hide_dicom(opened):
    assert opened(b"\xff\xd8\xff" + file_bytes(radiograph(CHEST))[3:]).dataset


def test_header_rules_come_before_decoding():
    with pytest.raises(NotForUs, match="extremity"):
        open_image(sample_path("RG3_J2KR.dcm"))


def test_a_missing_file_is_a_fault_of_storage_not_of_the_image(tmp_path):
    with pytest.raises(FileNotFoundError):
        open_image(tmp_path / "gone.dcm")
