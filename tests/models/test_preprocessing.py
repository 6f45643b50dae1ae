import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cxr_models.preprocessing import Box, LungField, frame, local_binary_pattern, resize, view_of
from cxr_models.version.manifest import View
from tests.support.radiographs import chest_pixels


def chest():
    return (chest_pixels() >> 4).astype(np.uint8)


@settings(max_examples=20)
@given(st.tuples(*[st.integers(0, 200)] * 4), st.sampled_from([0, 128, 255]))
def test_flat_borders_are_cut_away(widths, shade):
    top, bottom, left, right = widths
    bordered = np.pad(chest(), ((top, bottom), (left, right)), constant_values=shade)
    np.testing.assert_array_equal(frame(bordered)[0], frame(chest())[0])


@pytest.mark.parametrize("gamma", [0.6, 1.6])
@pytest.mark.parametrize("view", [View.LUNGS, View.CHEST])
def test_the_tone_curve_hardly_reaches_the_networks(view, gamma):
    grey = resize(frame(chest())[0], 192, 192)
    plain, curved = (view_of(view, LungField(g, np.ones_like(g))) for g in (grey, grey**gamma))
    assert np.abs(curved - plain).mean() < 0.02 * plain.std()


@settings(max_examples=30)
@given(st.floats(0, 0.4), st.floats(0, 0.4), st.floats(0.3, 0.6), st.floats(0.3, 0.6))
def test_a_part_is_pasted_back_where_it_was_cut(left, top, width, height):
    box = Box(left, top, width, height)
    rows, columns = np.mgrid[:90, :120].astype(np.float32)
    ramp = 1 + rows + 2 * columns
    inside = box.paste(np.ones((64, 64), np.float32), ramp.shape) == 1
    inside[[0, -1]] = inside[:, [0, -1]] = False
    assert inside.mean() == pytest.approx(width * height, abs=0.04)
    pasted = box.paste(box.cut(ramp, 64), ramp.shape)
    np.testing.assert_allclose(pasted[inside], ramp[inside], atol=0.3)


def test_each_neighbour_sets_its_own_bit_of_the_binary_pattern():
    image = np.zeros((5, 5), np.float32)
    image[2, 2] = 1
    codes = np.rint(local_binary_pattern(image) * 255)
    assert sorted(codes[codes > 0]) == [1, 2, 4, 8, 16, 32, 64, 128]
