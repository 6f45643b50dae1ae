"""The heatmap as a reader sees it: verdict above, radiograph in the middle, legend below.

No text lies on the radiograph, and the colour is a tint that keeps its light and shade.
"""

from functools import cache, lru_cache
from threading import Lock

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_node.dicom.equipment import PRODUCT
from cxr_node.results import wording
from cxr_node.results.region import hottest_outline
from cxr_node.results.verdict import Verdict

type Image = NDArray[np.uint8]
type Colour = tuple[int, int, int]

# The header is one line: OHIF floats a control over whatever lies just below that.
HEADER, FOOTER = 48, 130
_TALLEST, _WIDEST, _NARROWEST = 1024 - HEADER - FOOTER, 1024, 800
_MARGIN, _LEGEND = 16, 200
_LEAST_HEAT = 0.2  # below this nothing is drawn, so an image that is not flagged stays grey

_WHITE, _GREY, _AMBER = (255, 255, 255), (200, 204, 210), (255, 200, 90)
_PANEL = (22, 24, 28)
# Never green: not being flagged is no all-clear.
_BANNERS = {True: (150, 32, 24), False: (52, 60, 72)}

_FONT_LOCK = Lock()  # a font keeps its size and glyph cache between calls


def draw_heatmap(picture: Image, verdict: Verdict) -> Image:
    """Return an RGB image of at most 1024 pixels a side."""
    scale = min(_TALLEST / picture.shape[0], _WIDEST / picture.shape[1])
    rows, columns = (max(1, round(side * scale)) for side in picture.shape)
    width = max(_NARROWEST, columns + columns % 2)
    canvas = np.zeros((HEADER + rows + FOOTER, width, 3), np.uint8)
    left = (width - columns) // 2
    grey = np.asarray(cv2.resize(picture, (columns, rows)), np.uint8)
    _draw_radiograph(canvas[HEADER:-FOOTER, left : left + columns], grey, verdict)
    with _FONT_LOCK:
        _draw_header(canvas[:HEADER], verdict)
        _draw_footer(canvas[-FOOTER:], verdict)
    return canvas


def _draw_radiograph(area: Image, grey: Image, verdict: Verdict) -> None:
    cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB, dst=area)
    size = grey.shape[::-1]
    if verdict.heat.max() > _LEAST_HEAT:
        levels = np.rint(np.clip(verdict.heat, 0, 1) * 255).astype(np.uint8)
        heat = cv2.resize(levels, size)
        x, y, width, height = cv2.boundingRect((heat > int(_LEAST_HEAT * 255)).view(np.uint8))
        if width:
            box = np.s_[y : y + height, x : x + width]
            pairs = cv2.merge([grey[box], heat[box]]).view("<u2")[..., 0]
            area[box] = cv2.merge([cv2.LUT(pairs, table) for table in _tints()])
    outline = hottest_outline(verdict)
    if outline is not None:
        points = np.rint((outline * size - 0.5) * 16).astype(np.int32)
        cv2.polylines(area, [points], True, _WHITE, 1, cv2.LINE_AA, shift=4)


@cache
def _tints() -> Image:
    """Return the red, green and blue for each (heat, grey) pair, as three flat tables."""
    heat = np.linspace(0, 1, 256)[:, None]
    grey = np.linspace(0, 1, 256)[None, :]
    stops = [_LEAST_HEAT, 0.45, 0.7, 1]
    colours = [(1, 1, 1, 1), (0.9, 0.8, 0.45, 0.1), (0.2, 0.1, 0.05, 0.1)]
    strength = np.interp(heat, stops, [0, 0.4, 0.55, 0.65])
    # Lifted a little, or colour would not show on the black of a lung.
    lit = 0.2 + 0.8 * grey
    mixed = [(1 - strength) * grey + strength * lit * np.interp(heat, stops, c) for c in colours]
    return np.rint(np.stack(mixed) * 255).astype(np.uint8).reshape(3, -1)


def _draw_header(area: Image, verdict: Verdict) -> None:
    _fill(area, _BANNERS[bool(verdict.flagged)])
    label = "FLAGGED" if verdict.flagged else "Not flagged"
    start = area.shape[1] - _MARGIN - _width(label, 22, 600)
    _write(area, label, (start, 33), _WHITE, 22, 600)
    _write(area[:, :start], wording.headline(verdict.finding), (_MARGIN, 35), _WHITE, 30, 600)


def _draw_footer(area: Image, verdict: Verdict) -> None:
    _fill(area, _PANEL)
    scores = wording.score_line(verdict)
    if verdict.finding == "covid19":
        scores += f"; {wording.covid19_line(verdict)}"
    beside_legend = area[:, : -_LEGEND - _MARGIN]
    _write(area, scores, (_MARGIN, 27), _WHITE, 21, 500)
    _write(beside_legend, wording.models_line(verdict), (_MARGIN, 51), _GREY, 16)
    _write(beside_legend, wording.DISCLAIMER, (_MARGIN, 76), _AMBER, 17, 500)
    _write(area, wording.SCOPE, (_MARGIN, 99), _GREY, 16)
    _write(area, f"{PRODUCT}, model version {verdict.model_version}", (_MARGIN, 120), _GREY, 15)
    _draw_legend(area[28:, -_LEGEND - _MARGIN :])


def _draw_legend(area: Image) -> None:
    heat = np.linspace(_LEAST_HEAT * 255, 255, _LEGEND).astype(np.intp)
    area[12:28, :_LEGEND] = _tints()[:, heat * 256 + 170].T  # as it looks over soft tissue
    title = "model attention"
    _write(area, "low", (0, 47), _GREY, 13)
    _write(area, title, ((_LEGEND - _width(title, 13)) // 2, 47), _WHITE, 13)
    _write(area, "high", (_LEGEND - _width("high", 13), 47), _GREY, 13)


def _fill(area: Image, colour: Colour) -> None:
    cv2.rectangle(area, (0, 0), area.shape[1::-1], colour, cv2.FILLED)


@cache
def _font() -> cv2.FontFace:
    return cv2.FontFace("sans")  # compiled into OpenCV, so the same on every machine


@lru_cache(256)
def _width(text: str, size: int, weight: int = 400) -> int:
    return int(cv2.getTextSize((0, 0), text, (0, 0), _font(), size, weight)[2])


def _write(
    area: Image, text: str, origin: tuple[int, int], colour: Colour, size: int, weight: int = 400
) -> None:
    """Write one line, smaller if need be to fit."""
    while size > 9 and origin[0] + _width(text, size, weight) > area.shape[1] - _MARGIN // 2:
        size -= 1
    cv2.putText(area, text, origin, colour, _font(), size, weight)
