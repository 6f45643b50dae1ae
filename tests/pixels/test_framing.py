"""Display shutters and Patient Orientation."""

import numpy as np
import pytest

from tests.pixels.pictures import CHEST, NO_WINDOW, assert_shows, rendered
from tests.support.radiographs import chest_pixels, radiograph

LYING = {
    "L\\F": lambda p: p,
    "R\\F": np.fliplr,
    "L\\H": np.flipud,
    "R\\H": lambda p: np.rot90(p, 2),
    "F\\R": np.rot90,
    "H\\L": lambda p: np.rot90(p, -1),
    "F\\L": np.transpose,
    "H\\R": lambda p: np.rot90(p, 2).T,
    "RP\\FA": np.fliplr,
}
ROW, COLUMN = np.indices(CHEST.shape) + 1
RECTANGLE = {
    "ShutterLeftVerticalEdge": 21,
    "ShutterRightVerticalEdge": 200,
    "ShutterUpperHorizontalEdge": 11,
    "ShutterLowerHorizontalEdge": 230,
}
CIRCLE = {"CenterOfCircularShutter": [130, 110], "RadiusOfCircularShutter": 100}
IN_RECTANGLE = (COLUMN >= 21) & (COLUMN <= 200) & (ROW >= 11) & (ROW <= 230)
IN_CIRCLE = np.hypot(ROW - 130, COLUMN - 110) <= 100


@pytest.mark.parametrize("stated", LYING)
def test_a_picture_stays_as_stored_and_can_be_set_upright_and_back(stated):
    stored = LYING[stated](CHEST)
    image = rendered(radiograph(stored, PatientOrientation=stated.encode()))
    assert_shows(image.picture, stored)
    upright = image.orientation.upright(image.picture)
    assert_shows(upright)
    assert np.array_equal(image.orientation.restored(upright), image.picture)
    assert image.orientation.is_upright == (stated == "L\\F")


@pytest.mark.parametrize("stated", [..., b"", b"A\\H", b"R", b"R\\L", b"R\\F\\H"])
def test_an_orientation_of_no_frontal_view_turns_nothing(stated):
    assert rendered(radiograph(CHEST, PatientOrientation=stated)).orientation.is_upright


@pytest.mark.parametrize("polarity", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    ("shape", "geometry", "shown"),
    [
        ("RECTANGULAR", RECTANGLE, IN_RECTANGLE),
        ("CIRCULAR", CIRCLE, IN_CIRCLE),
        (["RECTANGULAR", "CIRCULAR"], RECTANGLE | CIRCLE, IN_RECTANGLE & IN_CIRCLE),
        (
            "POLYGONAL",
            {"VerticesOfThePolygonalShutter": [1, 11, 1, 211, 201, 11]},
            (COLUMN >= 11) & (ROW + COLUMN <= 212),
        ),
        ("BITMAP", {"ShutterOverlayGroup": 0x6002}, IN_CIRCLE),
    ],
    ids=["rectangle", "circle", "both", "polygon", "bitmap"],
)
def test_what_a_shutter_hides_is_black(shape, geometry, shown, polarity):
    pixels = CHEST if polarity == "MONOCHROME2" else 4095 - CHEST
    source = radiograph(pixels, ShutterShape=shape, PhotometricInterpretation=polarity, **geometry)
    source.add_new(0x60020010, "US", CHEST.shape[0])
    source.add_new(0x60020011, "US", CHEST.shape[1])
    source.add_new(0x60023000, "OW", np.packbits(~IN_CIRCLE, bitorder="little").tobytes())
    picture = rendered(source).picture
    assert not picture[~shown].any()
    assert_shows(picture, CHEST * shown, within=0.3)


def test_a_shutter_is_scaled_with_the_picture():
    edges = dict(zip(RECTANGLE, [201, 1600, 401, 1800], strict=True))
    source = radiograph(chest_pixels(2048), ShutterShape="RECTANGULAR", **edges)
    rows, columns = np.nonzero(rendered(source).picture)
    assert (columns.min(), columns.max(), rows.min(), rows.max()) == (100, 799, 200, 899)


def test_what_is_hidden_has_no_say_in_the_window():
    one, other = (
        rendered(radiograph(pixels, ShutterShape="CIRCULAR", **CIRCLE, **NO_WINDOW)).picture
        for pixels in (
            CHEST // 3,
            np.where(np.hypot(ROW - 130, COLUMN - 110) > 104, ROW * 16, CHEST // 3).astype("u2"),
        )
    )
    assert np.array_equal(one, other)


@pytest.mark.parametrize(
    ("shape", "geometry"),
    [
        ("RECTANGULAR", dict.fromkeys(RECTANGLE, 0)),
        ("RECTANGULAR", {}),
        ("CIRCULAR", CIRCLE | {"CenterOfCircularShutter": [9000, 9000]}),
        ("POLYGONAL", {"VerticesOfThePolygonalShutter": [1, 2, 3]}),
        ("BITMAP", {"ShutterOverlayGroup": 0x6000}),
    ],
)
def test_a_shutter_that_makes_no_sense_is_noted(shape, geometry):
    image = rendered(radiograph(CHEST, ShutterShape=shape, **geometry))
    assert_shows(image.picture)
    assert image.notes == ("a display shutter is unusable, and was ignored",)
