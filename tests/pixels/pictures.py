"""Rendering a data set the way the node does, and comparing the outcome."""

import numpy as np

from cxr_node.dicom.header import read_dataset
from cxr_node.pixels import image_of
from tests.support.radiographs import chest_pixels, file_bytes

CHEST = chest_pixels(255)  # 255 x 240: odd sizes find more faults
NO_WINDOW = {"WindowCenter": ..., "WindowWidth": ...}


def rendered(dataset):
    return image_of(read_dataset(file_bytes(dataset)))


def assert_shows(picture, pixels=CHEST, within=0.5):
    """The picture is these 12-bit pixels, to `within` grey levels on average."""
    assert picture.dtype == np.uint8
    assert picture.shape == pixels.shape
    assert np.abs(picture - pixels / 4095 * 255).mean() <= within


def picture_of(dataset):
    return image_of(dataset).picture
