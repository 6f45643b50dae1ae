from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from cxr_node.results import ResultKind, build_result, draw_heatmap
from cxr_node.results.drawing import FOOTER, HEADER
from tests.pixels.pictures import picture_of
from tests.results.objects import parsed, received
from tests.support.radiographs import radiograph
from tests.support.verdicts import HOT_SPOT, SCORES, verdict

SQUARE = cv2.resize(picture_of(radiograph()), (846, 846))


def radiograph_area(finding, **changes):
    return draw_heatmap(SQUARE, verdict(finding, **changes))[HEADER:-FOOTER].astype(int)


def test_an_image_that_is_not_flagged_has_nothing_drawn_on_it():
    assert (radiograph_area("none") == SQUARE[..., None]).all()


def test_heat_is_drawn_where_it_lies_and_nowhere_else():
    area = radiograph_area("pneumonia")
    redness = cv2.blur((area[..., 0] - area[..., 1]).astype(np.float32), (31, 31))
    assert np.divide(cv2.minMaxLoc(redness)[3], 846) == pytest.approx(HOT_SPOT, abs=0.04)
    assert (area[-150:] == SQUARE[-150:, :, None]).all()


def test_anatomy_shows_through_the_hottest_colour():
    area = radiograph_area("pneumonia", heat=np.ones((4, 4), np.float32))[9:-9, 9:-9]
    brightness = area @ (0.299, 0.587, 0.114)
    assert np.polyfit(SQUARE[9:-9, 9:-9].ravel(), brightness.ravel(), 1)[0] > 0.5


def test_verdict_scores_and_version_are_burned_in():
    drawn = draw_heatmap(SQUARE, verdict())
    assert (draw_heatmap(SQUARE, verdict("covid19"))[:HEADER] != drawn[:HEADER]).any()
    for change in ({"flag_threshold": 0.2}, {"model_version": "other"}, {"models": {}}):
        assert (draw_heatmap(SQUARE, verdict(**change))[-FOOTER:] != drawn[-FOOTER:]).any()


@pytest.mark.parametrize("shape", [(1024, 1024), (1024, 601), (333, 1024), (64, 65), (1024, 2)])
def test_a_picture_of_any_shape_becomes_plain_rgb_with_its_text_inside(shape):
    picture = cv2.resize(SQUARE, shape[::-1])
    said = verdict("covid19", model_version="2027-01-02-retrained-at-a-site-with-a-long-name" * 2)
    capture = parsed(build_result(ResultKind.HEATMAP, received(), picture, said))
    assert (capture.PhotometricInterpretation, capture.PlanarConfiguration) == ("RGB", 0)
    drawn = capture.pixel_array
    assert (drawn == draw_heatmap(picture, said)).all()
    assert 800 <= max(drawn.shape) <= 1024
    for band in (drawn[:HEADER, -4:], drawn[-FOOTER:, -4:]):
        assert (band == band[0, 0]).all()


def test_threads_draw_what_one_thread_draws():
    verdicts = [verdict(finding) for finding in SCORES] * 8
    with ThreadPoolExecutor(6) as pool:
        drawn = list(pool.map(lambda each: draw_heatmap(SQUARE, each), verdicts))
    assert all((a == draw_heatmap(SQUARE, v)).all() for a, v in zip(drawn, verdicts, strict=True))
