"""A damaged codestream is a failure even where its decoder would return a picture."""

import io
import struct

import imagecodecs
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid

from cxr_node.errors import Unreadable
from cxr_node.pixels import codestreams, open_image
from tests.pixels.pictures import CHEST, assert_shows, rendered
from tests.support.radiographs import encapsulated, radiograph

EIGHT_BITS = (CHEST >> 4).astype(np.uint8)
TILE_START = b"\xff\x90\x00\x0a"


def by_pillow(pixels, kind, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def lossless(pixels, predictor=1, bits=12):
    return imagecodecs.jpeg8_encode(pixels, lossless=True, predictor=predictor, bitspersample=bits)


def run_length():
    planes = [imagecodecs.packbits_encode(each.astype("u1").ravel()) for each in divmod(CHEST, 256)]
    return struct.pack("<16I", 2, 64, 64 + len(planes[0]), *[0] * 13) + b"".join(planes)


FRAMES = {
    "baseline": by_pillow(EIGHT_BITS, "JPEG", quality=95),
    "restarts": by_pillow(EIGHT_BITS, "JPEG", quality=95, restart_marker_rows=1),
    "extended": imagecodecs.jpeg8_encode(CHEST, 90, bitspersample=12),
    "lossless": lossless(CHEST),
    "lossless 6": lossless(CHEST, 6),
    "jpeg-ls": imagecodecs.jpegls_encode(CHEST),
    "jpeg 2000": imagecodecs.jpeg2k_encode(CHEST, codecformat="j2k", bitspersample=12),
    "tiles": by_pillow(CHEST, "JPEG2000", no_jp2=True, tile_size=(128, 128)),
    "high throughput": imagecodecs.htj2k_encode(CHEST, reversible=True),
    "jpeg xl": imagecodecs.jpegxl_encode(CHEST, lossless=True, effort=3),
    "rle": run_length(),
}
DAMAGE = {
    "end zeroed": lambda data, at, _: data[:at] + bytes(len(data) - at - 2) + data[-2:],
    "part zeroed": lambda data, at, size: data[:at] + bytes(size) + data[at + size :],
    "part lost": lambda data, at, size: data[:at] + data[at + size :],
    "part overwritten": lambda data, at, size: (
        data[:at] + np.random.default_rng(0).bytes(size) + data[at + size :]
    ),
}


def picture(codec, frame):
    source = radiograph(EIGHT_BITS if codec in ("baseline", "restarts") else CHEST)
    syntax = uid.RLELossless if codec == "rle" else uid.JPEG2000
    return rendered(encapsulated(source, syntax, frame)).picture


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("codec", FRAMES)
def test_a_frame_with_a_fifth_of_it_damaged_fails(codec, damage):
    frame = bytes(FRAMES[codec])
    assert_shows(picture(codec, frame), within=1.5)
    for at in (len(frame) // 4, len(frame) // 2, len(frame) * 3 // 4):
        with pytest.raises(Unreadable):
            picture(codec, DAMAGE[damage](frame, at, len(frame) // 5))


@pytest.mark.parametrize("lost", range(4))
def test_jpeg_2000_that_has_lost_a_tile_fails(lost):
    header, *tiles = FRAMES["tiles"][:-2].split(TILE_START)
    del tiles[lost]
    with pytest.raises(Unreadable, match="lost some of its tiles"):
        picture("tiles", TILE_START.join([header, *tiles]) + b"\xff\xd9")


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_damaged_picture_file_fails(kind, damage, tmp_path):
    data = by_pillow(EIGHT_BITS, kind)
    (tmp_path / "a").write_bytes(DAMAGE[damage](data, len(data) // 2, len(data) // 5))
    with pytest.raises(Unreadable):
        open_image(tmp_path / "a")


@pytest.mark.parametrize("codec", ["baseline", "restarts", "extended", "lossless", "lossless 6"])
@pytest.mark.parametrize("ending", [b"\0\xff\xd9", b"\xff\xff\xd9", b"\xff\xd9\0\0", b""])
def test_padding_or_a_missing_end_marker_is_no_damage(codec, ending):
    assert_shows(picture(codec, bytes(FRAMES[codec])[:-2] + ending), within=1.5)


@settings(max_examples=150)
@given(
    size=st.tuples(st.integers(64, 130), st.integers(64, 130)),
    border=st.sampled_from([None, 0, 128, 255]),
    colour=st.booleans(),
    quality=st.integers(5, 100),
    options=st.sampled_from(
        [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_blocks": 3}]
    ),
    predictor=st.integers(1, 7),
)
def test_no_sound_frame_is_taken_for_damaged(size, border, colour, quality, options, predictor):
    grey = EIGHT_BITS[: size[0], : size[1]]
    grey = np.ascontiguousarray(
        grey if border is None else np.pad(grey, 40, constant_values=border)
    )
    deep = grey.astype(np.uint16) << 4
    pixels = np.dstack([grey] * 3) if colour else grey
    lossy, _ = codestreams.decode(by_pillow(pixels, "JPEG", quality=quality, **options))
    assert lossy.shape == pixels.shape
    for frame, original in (
        (lossless(grey, predictor, 8), grey),
        (lossless(deep, predictor), deep),
        (by_pillow(deep, "JPEG2000", precinct_size=(32, 32), num_resolutions=3), deep),
        (imagecodecs.htj2k_encode(deep, reversible=True), deep),
    ):
        assert np.array_equal(codestreams.decode(bytes(frame))[0], original)
