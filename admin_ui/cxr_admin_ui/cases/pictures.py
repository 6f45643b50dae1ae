"""Radiographs and heat maps, as PNG files for the browser."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from flask import Response
from numpy.typing import NDArray

from cxr_models.arrays import Floats
from cxr_node.errors import Declined, Unreadable
from cxr_node.pixels import open_image

# One thread, so that viewing takes one core at most and one heap grows to the size of an image.
_DECODER = ThreadPoolExecutor(1, "pictures")
_HEAT_SIDE = 384
# Heat, then red, green, blue and opacity. As on the heatmap that is sent, low heat is not drawn.
_STOPS = np.array(
    [
        (0.2, 255, 230, 51, 0),
        (0.45, 255, 204, 26, 160),
        (0.7, 255, 115, 13, 220),
        (1.0, 255, 26, 26, 255),
    ]
)


def png(pixels: NDArray[np.uint8]) -> Response:
    """From grey, BGR or BGRA."""
    return Response(cv2.imencode(".png", pixels)[1].tobytes(), mimetype="image/png")


def radiograph(path: Path) -> NDArray[np.uint8] | None:
    """The very picture that the models were given, if there is one."""
    try:
        return _DECODER.submit(open_image, path).result().picture
    except Declined, Unreadable, FileNotFoundError:
        return None


def overlay(heat: Floats) -> NDArray[np.uint8]:
    """A heat map as BGRA, to lay over the radiograph."""
    levels = np.rint(heat * 255).astype(np.uint8)
    smooth = cv2.resize(levels, (_HEAT_SIDE, _HEAT_SIDE), interpolation=cv2.INTER_CUBIC)
    return _colours().take(np.asarray(smooth, np.uint8), axis=0)


@cache
def _colours() -> NDArray[np.uint8]:
    heat = np.linspace(0, 1, 256)
    channels = [np.interp(heat, _STOPS[:, 0], _STOPS[:, each]) for each in (3, 2, 1, 4)]
    return np.stack(channels, axis=1).astype(np.uint8)
