"""The shipped version, on real images from the pydicom-data package."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pydicom
import pytest

from cxr_models.reader import NotAChest, Reader
from cxr_models.runtime import LocalNetworks, NetworkOutput
from cxr_models.version import ModelVersion, Thresholds
from tests.support.radiographs import chest_pixels, sample_path


@pytest.fixture(scope="module")
def reader():
    return Reader(ModelVersion.shipped())


def chest():
    return (chest_pixels() >> 4).astype(np.uint8)


def sample(name):
    pixels = pydicom.dcmread(sample_path(name)).pixel_array.astype(np.float32)
    return cv2.normalize(pixels, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def flag_score(reading):
    return 1 - reading.scores["normal"]


NOT_CHESTS = {
    "inverted": lambda: 255 - chest(),
    "on its side": lambda: np.rot90(chest()).copy(),
    "blank": lambda: np.full((400, 400), 90, np.uint8),
    "noise": lambda: np.random.default_rng(0).integers(0, 256, (400, 400), np.uint8),
    "strip": lambda: chest()[200:260],
    "leg": lambda: 255 - sample("RG3_UNCR.dcm"),
    "CT slice": lambda: sample("693_UNCR.dcm"),
    "MR slice": lambda: sample("MR2_UNCR.dcm"),
}


@pytest.mark.parametrize("kind", NOT_CHESTS)
def test_what_is_not_an_upright_chest_gets_no_score(reader, kind):
    with pytest.raises(NotAChest):
        reader.read(NOT_CHESTS[kind]())


@pytest.mark.parametrize("mirrored", [False, True])
def test_the_chest_is_flagged_and_is_hottest_over_its_opaque_right_base(reader, mirrored):
    side = np.fliplr if mirrored else np.asarray
    reading = reader.read(side(chest()).copy())
    heat = side(reading.heat)
    down, across = np.divide(np.unravel_index(heat.argmax(), heat.shape), heat.shape)
    assert reading.flagged
    assert (down, across) == pytest.approx((0.6, 0.26), abs=0.12)


def test_new_opacity_raises_the_score_and_draws_heat(reader):
    picture = chest().astype(np.float32)
    rows, columns = picture.shape
    y, x = np.mgrid[:rows, :columns]
    cloud = np.exp(-((x - 0.68 * columns) ** 2 + (y - 0.27 * rows) ** 2) / 70**2)
    opaque = (picture + (210 - picture).clip(0) * cloud).astype(np.uint8)

    before, after = reader.read(chest()), reader.read(opaque)

    assert flag_score(after) > flag_score(before)
    heat = [cv2.resize(each.heat, (columns, rows))[cloud > 0.5].mean() for each in (before, after)]
    assert heat[1] > heat[0] + 0.1


def test_a_border_and_a_label_hardly_move_the_score(reader):
    marked = np.pad(chest(), 40)
    cv2.putText(marked, "PORTABLE AP", (50, 75), cv2.FONT_HERSHEY_SIMPLEX, 0.7, 255, 2)
    plain = flag_score(reader.read(chest()))
    assert flag_score(reader.read(marked)) == pytest.approx(plain, abs=0.05)


def test_only_a_flagged_image_glows_and_no_child_is_said_to_have_covid19(reader):
    never, always = Thresholds(flag=1, covid19=1), Thresholds(flag=0, covid19=0)
    assert reader.read(chest(), thresholds=never).heat.max() <= 0.15
    adult = reader.read(chest(), thresholds=always)
    assert (adult.finding, adult.heat.max() >= 0.6) == ("covid19", True)
    assert reader.read(chest(), thresholds=always, child=True).finding == "pneumonia"


def test_threads_sharing_a_reader_get_their_own_answers(reader):
    pictures = [np.roll(chest(), shift, axis=1) for shift in range(0, 24, 3)]
    with ThreadPoolExecutor(4) as pool:
        together = [reading.scores for reading in pool.map(reader.read, pictures)]
    assert together == [reader.read(picture).scores for picture in pictures]


def test_the_runtime_for_arm_agrees_with_the_one_for_x86(reader, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    on_arm = Reader(reader.version).read(chest())
    assert on_arm.scores == pytest.approx(reader.read(chest()).scores, abs=0.02)


def test_a_model_that_answers_nan_gives_no_score(reader):
    class Broken(LocalNetworks):
        def run(self, inputs):
            outputs = dict(super().run(inputs))
            good = outputs["inasnet"]
            return outputs | {"inasnet": NetworkOutput(good.logits * np.nan, good.cam)}

    with pytest.raises(FloatingPointError, match="inasnet"):
        Reader(reader.version, Broken(reader.version)).read(chest())
