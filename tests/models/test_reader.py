"""The shipped version, on real images from the pydicom-data package."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import cv2
import numpy as np
import pydicom
import pytest

from cxr_models.findings import Threshold
from cxr_models.reader import NotAChest, Reader
from cxr_models.runtime import LocalNetworks
from cxr_models.version import ModelVersion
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
    return reading.scores["pneumonia"]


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
    heat = side(reading.heat.ensemble)
    down, across = np.divide(np.unravel_index(heat.argmax(), heat.shape), heat.shape)
    assert reading.flagged
    assert (down, across) == pytest.approx((0.6, 0.26), abs=0.12)
    assert ("left" if mirrored else "right") in reading.zones["pneumonia"]


def test_new_opacity_raises_the_score_and_draws_heat(reader):
    picture = chest().astype(np.float32)
    rows, columns = picture.shape
    y, x = np.mgrid[:rows, :columns]
    cloud = np.exp(-((x - 0.68 * columns) ** 2 + (y - 0.27 * rows) ** 2) / 70**2)
    opaque = (picture + (210 - picture).clip(0) * cloud).astype(np.uint8)

    before, after = reader.read(chest()), reader.read(opaque)

    assert flag_score(after) > flag_score(before)
    heat = [
        cv2.resize(each.heat.ensemble, (columns, rows))[cloud > 0.5].mean()
        for each in (before, after)
    ]
    assert heat[1] > heat[0] + 0.1


def test_a_border_and_a_label_hardly_move_the_score(reader):
    marked = np.pad(chest(), 40)
    cv2.putText(marked, "PORTABLE AP", (50, 75), cv2.FONT_HERSHEY_SIMPLEX, 0.7, 255, 2)
    plain = flag_score(reader.read(chest()))
    assert flag_score(reader.read(marked)) == pytest.approx(plain, abs=0.05)


def test_only_a_flagged_image_glows_and_no_child_is_said_to_have_covid19(reader):
    never, always = (dict.fromkeys(reader.read(chest()).scores, Threshold.at(at)) for at in (1, 0))
    assert reader.read(chest(), thresholds=never).heat.ensemble.max() <= 0.15
    adult = reader.read(chest(), thresholds=always)
    assert (adult.finding, adult.heat.ensemble.max() >= 0.6) == ("covid19", True)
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


def altered(reader, output, factor):
    """The same version, with one output of every network multiplied."""

    class Altered(LocalNetworks):
        def run(self, inputs):
            outputs = super().run(inputs)
            return {name: own | {output: own[output] * factor} for name, own in outputs.items()}

    return Reader(reader.version, Altered(reader.version))


def test_a_network_that_answers_nan_gives_no_score(reader):
    with pytest.raises(FloatingPointError, match="cresnext gave an output that is NaN"):
        altered(reader, "logits", np.nan).read(chest())


def test_maps_that_are_zero_throughout_give_no_heat_and_no_zone(reader):
    reading = altered(reader, "cam", 0).read(chest())
    assert (reading.flagged, reading.heat, reading.zones) == (True, None, {})


LOSSES = {
    "one side": np.s_[:, 300:],
    "the outer part of one lung": np.s_[:, 375:],
    "lower half": np.s_[230:],
    "upper half": np.s_[:230],
    "a band": np.s_[200:310],
    "a block over one lung": np.s_[60:380, 30:220],
}


@pytest.mark.parametrize("shade", [0, 128, 255])
@pytest.mark.parametrize("loss", LOSSES)
def test_a_chest_whose_lungs_are_not_both_there_gets_no_score(reader, loss, shade):
    picture = chest()
    picture[LOSSES[loss]] = shade
    with pytest.raises(NotAChest):
        reader.read(picture)


def test_a_white_out_is_read_and_flagged(reader):
    picture = chest().astype(np.float32)
    lung = reader.lungs(chest()).astype(np.float32)
    lung[:, lung.shape[1] // 2 :] = 0
    fluid = np.clip(2 * cv2.GaussianBlur(lung, (0, 0), 12), 0, 0.9)
    assert reader.read((picture + fluid * (205 - picture)).astype(np.uint8)).flagged


@pytest.mark.parametrize(("grain", "declined"), [(3, False), (42, True)])
def test_heavy_noise_gets_no_score_and_ordinary_grain_does(reader, grain, declined):
    noisy = chest() + np.random.default_rng(0).normal(0, grain, chest().shape)
    with pytest.raises(NotAChest) if declined else nullcontext():
        reader.read(noisy.clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize(
    "margins", [((60, 60), (60, 60)), ((250, 250),) * 2, ((20, 400), (330, 40))]
)
@pytest.mark.parametrize("shade", [20, 230])
def test_collimation_moves_neither_the_scores_nor_the_heat(reader, margins, shade):
    exposed = np.pad(np.ones_like(chest()), margins) > 0
    margin = np.random.default_rng(0).normal(shade, 4, exposed.shape)
    picture = np.where(exposed, np.pad(chest(), margins), margin.clip(0, 255)).astype(np.uint8)

    plain, collimated = reader.read(chest()), reader.read(picture)

    assert flag_score(collimated) == pytest.approx(flag_score(plain), abs=0.05)
    heat = cv2.resize(collimated.heat.ensemble, picture.shape[::-1])
    assert heat[exposed].sum() > 0.99 * heat.sum()
