"""Input past a limit is refused without the memory that it asks for."""

import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pytest
from pydicom import uid

from cxr_node.dicom.header import Header, read_dataset
from cxr_node.dicom.limits import MAX_FRAGMENTS, MAX_HEADER_ELEMENTS, MAX_OBJECT_BYTES
from cxr_node.errors import Declined, Unreadable
from cxr_node.pixels import open_image
from tests.pixels.pictures import CHEST
from tests.support.radiographs import encapsulated, file_bytes, radiograph

PIXEL_DATA = b"\xe0\x7f\x10\x00OW\0\0"
EMPTY_ITEM = b"\xfe\xff\x00\xe0\0\0\0\0"


@pytest.fixture
def refused(tmp_path):
    def check(data, error, reason, megabytes=16, size=None):
        with (tmp_path / "input").open("wb") as file:
            file.write(data)
            file.truncate(size)
        tracemalloc.start()
        try:
            with pytest.raises(error, match=reason):
                open_image(tmp_path / "input")
            assert tracemalloc.get_traced_memory()[1] < megabytes * 2**20
        finally:
            tracemalloc.stop()

    return check


def test_too_many_pixels(refused):
    refused(file_bytes(radiograph(CHEST, Rows=30000, Columns=30000)), Declined, "over the limit")


def test_too_few_pixels(refused):
    refused(file_bytes(radiograph(CHEST[:40, :40])), Declined, "too small")


@pytest.mark.parametrize(
    "start", [file_bytes(radiograph()), imagecodecs.png_encode(CHEST)], ids="dp"
)
def test_too_large_a_file(start, refused):
    refused(start, Unreadable, "256 MiB", size=MAX_OBJECT_BYTES + 1)


def test_a_png_that_claims_a_huge_size(refused):
    data = bytearray(imagecodecs.png_encode(CHEST))
    struct.pack_into(">II", data, 16, 50000, 50000)
    refused(data, Declined, "over the limit")


def test_a_jpeg_that_claims_a_huge_size_alone_or_under_a_small_header(refused):
    data = bytearray(imagecodecs.jpeg8_encode((CHEST >> 4).astype(np.uint8)))
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 60000, 60000)
    refused(data, Declined, "over the limit")
    inside = encapsulated(radiograph(CHEST), uid.JPEGBaseline8Bit, data)
    refused(file_bytes(inside), Declined, "over the limit")


def test_jpeg_2000_cut_into_tiles_of_one_pixel(refused):
    data = bytearray(imagecodecs.jpeg2k_encode(CHEST, codecformat="j2k"))
    struct.pack_into(">II", data, 24, 1, 1)
    refused(file_bytes(encapsulated(radiograph(CHEST), uid.JPEG2000, data)), Unreadable, "damaged")


def test_run_lengths_that_expand_past_the_image(refused):
    runs = b"\x81\x07" * 500_000
    frame = struct.pack("<16I", 2, 64, 64 + len(runs), *[0] * 13) + runs * 2
    source = encapsulated(radiograph(CHEST), uid.RLELossless, frame)
    refused(file_bytes(source), Unreadable, "damaged")


def test_endless_fragments(refused):
    data = file_bytes(encapsulated(radiograph(CHEST), uid.JPEG2000, b"ab"))
    refused(data[:-8] + EMPTY_ITEM * 2 * MAX_FRAGMENTS, Unreadable, "too many fragments")


def deflated_with(element_start):
    """A deflated image that ends in an element of 320 MiB of zeros."""
    source = radiograph(CHEST)
    del source.PixelData
    source.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    data = file_bytes(source)
    body = 144 + struct.unpack_from("<I", data, 140)[0]
    packer = zlib.compressobj(wbits=-15)
    head = zlib.decompress(data[body:], -15) + element_start + struct.pack("<I", 320 << 20)
    head = packer.compress(head) + packer.flush(zlib.Z_FULL_FLUSH)
    mebibyte = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    return data[:body] + head + mebibyte * 320 + packer.flush()


@pytest.mark.parametrize(
    "element", [PIXEL_DATA, b"\x29\x00\x10\x10OB\0\0"], ids=["pixels", "private"]
)
def test_a_deflate_bomb(element, refused):
    refused(deflated_with(element), Unreadable, "over the limit")


def test_the_header_of_a_deflate_bomb_is_still_read():
    header = Header.of(read_dataset(deflated_with(PIXEL_DATA), pixels=False))
    assert header.patient_id == "INV-4711"


def test_a_header_of_endless_empty_items(refused):
    data = file_bytes(radiograph(CHEST))
    sequence = b"\x40\x00\x75\x02SQ\0\0\xff\xff\xff\xff" + EMPTY_ITEM * MAX_HEADER_ELEMENTS
    refused(data[: data.index(PIXEL_DATA)] + sequence, Unreadable, "too many elements")
