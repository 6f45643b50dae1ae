from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from cxr_models.reading import Heat
from cxr_models.version import format1
from cxr_node.results import ResultKind, build_result, draw_heatmap
from cxr_node.results.drawing import HEADER
from tests.pixels.pictures import picture_of
from tests.results.objects import parsed, received
from tests.support.radiographs import radiograph
from tests.support.readings import FORMAT_1, FOUR, HOT_SPOT, SCORES, TWENTY, heat_of, reading

SIDE = 863  # what a square radiograph is drawn at, above two findings and no zone
SQUARE = cv2.resize(picture_of(radiograph()), (SIDE, SIDE))


def radiograph_area(finding, **changes):
    drawn = draw_heatmap(SQUARE, reading(finding, zones={}, **changes))
    return drawn[HEADER : HEADER + SIDE, :SIDE].astype(int)


@pytest.mark.parametrize(
    ("finding", "heat"), [("none", heat_of("pneumonia")), ("pneumonia", None)], ids=["low", "none"]
)
def test_nothing_is_drawn_on_an_image_without_a_finding_that_has_heat(finding, heat):
    assert (radiograph_area(finding, heat=heat) == SQUARE[..., None]).all()


def test_heat_is_drawn_where_it_lies_and_nowhere_else():
    area = radiograph_area("pneumonia")
    redness = cv2.blur((area[..., 0] - area[..., 1]).astype(np.float32), (31, 31))
    assert np.divide(cv2.minMaxLoc(redness)[3], SIDE) == pytest.approx(HOT_SPOT, abs=0.04)
    assert (area[-150:] == SQUARE[-150:, :, None]).all()


def test_anatomy_shows_through_the_hottest_colour():
    area = radiograph_area("pneumonia", heat=Heat("pneumonia", np.ones((4, 4), np.float32)))[
        9:-9, 9:-9
    ]
    brightness = area @ (0.299, 0.587, 0.114)
    assert np.polyfit(SQUARE[9:-9, 9:-9].ravel(), brightness.ravel(), 1)[0] > 0.5


@pytest.mark.parametrize(
    "change",
    [
        {"findings": format1.findings(0.2, 0.9)},
        {"scores": {"pneumonia": 0.8}},
        {"version_id": "other"},
        {"zones": {"pneumonia": "left upper zone"}},
        {"heat": None},
    ],
    ids=lambda change: next(iter(change)),
)
def test_the_footer_tells(change):
    usual, changed = (draw_heatmap(SQUARE, each) for each in (reading(), reading(**change)))
    assert (changed[-135:] != usual[-135:]).any()


def test_the_banner_names_what_was_found_and_is_red_only_for_a_raised_priority():
    scores = {}, {"cardiomegaly": 0.9}, {"effusion": 0.9}
    none, reported, raised = (draw_heatmap(SQUARE, reading("none", FOUR, s)) for s in scores)
    assert (none[:HEADER] != reported[:HEADER]).any()
    assert [each[0, 0, 0] > 2 * int(each[0, 0, 1]) for each in (none, reported, raised)] == [
        0,
        0,
        1,
    ]


@pytest.mark.parametrize("findings", [FORMAT_1, TWENTY], ids=len)
@pytest.mark.parametrize("shape", [(1024, 1024), (1024, 601), (333, 1024), (64, 65), (1024, 2)])
def test_a_picture_of_any_shape_becomes_plain_rgb_with_its_text_inside(shape, findings):
    picture = cv2.resize(SQUARE, shape[::-1])
    said = reading(
        "covid19", findings, version_id="2027-01-02-retrained-at-a-site-with-a-long-name" * 2
    )
    capture = parsed(build_result(ResultKind.HEATMAP, received(), picture, said))
    assert (capture.PhotometricInterpretation, capture.PlanarConfiguration) == ("RGB", 0)
    drawn = capture.pixel_array
    assert (drawn == draw_heatmap(picture, said)).all()
    assert 800 <= max(drawn.shape) <= 1024
    for band in (drawn[:HEADER, -4:], drawn[-100:, -4:]):
        assert (band == band[0, 0]).all()


def test_threads_draw_what_one_thread_draws():
    readings = [reading(finding) for finding in SCORES] * 8
    with ThreadPoolExecutor(6) as pool:
        drawn = list(pool.map(lambda each: draw_heatmap(SQUARE, each), readings))
    assert all((a == draw_heatmap(SQUARE, v)).all() for a, v in zip(drawn, readings, strict=True))
