"""The heatmap as a reader sees it: the verdict, the radiograph, then the findings and legend.

No text lies on the radiograph, and the colour is a tint that keeps its light and shade.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from threading import Lock

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_models.arrays import Picture
from cxr_models.findings import Assessment, Band
from cxr_models.reading import Heat, Reading
from cxr_node.dicom.equipment import PRODUCT
from cxr_node.results import wording
from cxr_node.results.region import hottest_outline, shown_heat

type Image = NDArray[np.uint8]
type Colour = tuple[int, int, int]

# The header is one line: OHIF floats a control over whatever lies just below that.
HEADER = 48
_LONGEST_SIDE, _NARROWEST = 1024, 800
_MARGIN, _LEGEND, _NOTES = 16, 200, 80
_MOST_LISTED = 30  # Beyond this the table would crowd out the radiograph.
_LEAST_HEAT = 0.2  # below this nothing is drawn, so an image that is not flagged stays grey

_WHITE, _GREY, _AMBER = (255, 255, 255), (200, 204, 210), (255, 200, 90)
_PANEL = (22, 24, 28)
_BANDS = {Band.LOW: _GREY, Band.BORDERLINE: _AMBER, Band.HIGH: (255, 130, 115)}
# Never green: not being flagged is no all-clear.
_BANNERS = {True: (150, 32, 24), False: (52, 60, 72)}

_FONT_LOCK = Lock()  # a font keeps its size and glyph cache between calls


def draw_heatmap(picture: Picture, reading: Reading) -> Image:
    """Return an RGB image of at most 1024 pixels a side."""
    heat = shown_heat(reading)
    with _FONT_LOCK:
        footer = _footer(reading, heat)
    tallest = _LONGEST_SIDE - HEADER - len(footer)
    scale = min(tallest / picture.shape[0], _LONGEST_SIDE / picture.shape[1])
    rows, columns = (max(1, round(side * scale)) for side in picture.shape)
    width = max(_NARROWEST, columns + columns % 2)
    canvas = np.zeros((HEADER + rows + len(footer), width, 3), np.uint8)
    left = (width - columns) // 2
    area = canvas[HEADER : HEADER + rows, left : left + columns]
    grey = np.asarray(cv2.resize(picture, (columns, rows)), np.uint8)
    cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB, dst=area)
    if heat:
        _draw_heat(area, grey, heat)
    _fill(canvas[HEADER + rows :], _PANEL)
    canvas[HEADER + rows :, :_NARROWEST] = footer
    with _FONT_LOCK:
        _draw_header(canvas[:HEADER], reading)
    return canvas


def _draw_heat(area: Image, grey: Image, heat: Heat) -> None:
    size = grey.shape[::-1]
    levels = cv2.resize(np.rint(np.clip(heat.ensemble, 0, 1) * 255).astype(np.uint8), size)
    x, y, width, height = cv2.boundingRect((levels > int(_LEAST_HEAT * 255)).view(np.uint8))
    if width:
        box = np.s_[y : y + height, x : x + width]
        pairs = cv2.merge([grey[box], levels[box]]).view("<u2")[..., 0]
        area[box] = cv2.merge([cv2.LUT(pairs, table) for table in _tints()])
    outline = hottest_outline(heat)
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


def _draw_header(area: Image, reading: Reading) -> None:
    _fill(area, _BANNERS[reading.flagged])
    start = area.shape[1]
    if reading.assessments:
        label = "FLAGGED" if reading.flagged else "Not flagged"
        start -= _MARGIN + _width(label, 22, 600)
        _write(area, label, (start, 33), _WHITE, 22, 600)
    headline = wording.headline(reading, wording.LONGEST)
    _write(area[:, : start - _MARGIN // 2], headline, (_MARGIN, 34), _WHITE, 30, 600)


def _footer(reading: Reading, heat: Heat | None) -> Image:
    """What was looked for, what the heat is of, and the cautions."""
    listed = reading.found_first
    zones = [f"{e.finding.title}: {z}." for e in listed if (z := wording.zone_of(reading, e))]
    places = " ".join(zones)
    if len(listed) > _MOST_LISTED:
        places += f" {len(listed) - _MOST_LISTED} more findings are in the report."
    parts = [_table(listed[:_MOST_LISTED])]
    if places:
        parts.append(_panel(22))
        _write(parts[-1], places.strip(), (_MARGIN, 16), _WHITE, 16)
    scope = f"Nothing {'else ' if listed else ''}was looked for: {wording.not_excluded(reading)}"
    heat_title = reading.assessments[heat.finding].finding.title if heat else None
    return np.vstack([*parts, _notes(scope, reading.version_id, heat_title)])


def _table(assessments: Sequence[Assessment]) -> Image:
    """Each finding's band, with its score and threshold in small print. It is read downwards."""
    size, pitch = (18, 25) if len(assessments) <= 8 else (14, 17)
    rows, width = (len(assessments) + 1) // 2, _NARROWEST // 2
    table, small = _panel(rows * pitch + 8), size * 3 // 4 + 1
    numbers_at = width - 2 * _MARGIN - _width("0.000 / 0.000", small)
    band_at = numbers_at - _width(Band.BORDERLINE, size, 600) - size // 3
    for at, each in enumerate(assessments):
        column, row = divmod(at, rows)
        cell, y = table[:, _MARGIN + column * width :], (row + 1) * pitch
        colour, weight = (_WHITE, 600) if each.flagged else (_GREY, 400)
        _write(cell[:, :band_at], each.finding.title, (0, y), colour, size, weight)
        _write(cell, each.band, (band_at, y), _BANDS[each.band], size, weight)
        numbers = f"{min(each.score, 0.999):.3f} / {each.finding.threshold.flag:.3f}"
        cv2.putText(cell, numbers, (numbers_at, y), _GREY, _font(), small, 400)
    return table


@lru_cache(32)
def _notes(scope: str, version_id: str, heat_title: str | None) -> Image:
    area = _panel(_NOTES)
    beside_legend = area[:, : -_LEGEND - _MARGIN]
    _write(area, scope, (_MARGIN, 17), _GREY, 16)
    _write(beside_legend, wording.DISCLAIMER, (_MARGIN, 45), _AMBER, 17, 500)
    version = f"{PRODUCT}, model version {version_id}."
    key = "Numbers are score / threshold, not probabilities."
    _write(beside_legend, f"{version} {key}", (_MARGIN, 70), _GREY, 13)
    legend = area[:, -_LEGEND - _MARGIN :]
    if heat_title:
        _draw_legend(legend, heat_title)
    else:
        _write(legend, "No heat map for this result", (0, 45), _GREY, 15)
    return area


def _draw_legend(area: Image, title: str) -> None:
    _write(area, f"Heat: {title}", (0, 38), _WHITE, 15)
    heat = np.linspace(_LEAST_HEAT * 255, 255, _LEGEND).astype(np.intp)
    area[44:56, :_LEGEND] = _tints()[:, heat * 256 + 170].T  # as it looks over soft tissue
    # Not "low" and "high", which are bands.
    _write(area, "less", (0, 70), _GREY, 13)
    name = "model attention"
    _write(area, name, ((_LEGEND - _width(name, 13)) // 2, 70), _WHITE, 13)
    _write(area, "more", (_LEGEND - _width("more", 13), 70), _GREY, 13)


def _panel(height: int) -> Image:
    area = np.empty((height, _NARROWEST, 3), np.uint8)
    _fill(area, _PANEL)
    return area


def _fill(area: Image, colour: Colour) -> None:
    cv2.rectangle(area, (0, 0), area.shape[1::-1], colour, cv2.FILLED)


@cache
def _font() -> cv2.FontFace:
    return cv2.FontFace("sans")  # compiled into OpenCV, so the same on every machine


@lru_cache(2048)
def _width(text: str, size: int, weight: int = 400) -> int:
    return int(cv2.getTextSize((0, 0), text, (0, 0), _font(), size, weight)[2])


def _write(
    area: Image, text: str, origin: tuple[int, int], colour: Colour, size: int, weight: int = 400
) -> None:
    """Write one line: smaller if need be to fit, and at last cut short."""
    room = area.shape[1] - _MARGIN // 2 - origin[0]
    while size > 10 and _width(text, size, weight) > room:
        size -= 1
    while len(text) > 4 and _width(text, size, weight) > room:
        text = wording.shortened(text, len(text) - 1)
    cv2.putText(area, text, origin, colour, _font(), size, weight)
