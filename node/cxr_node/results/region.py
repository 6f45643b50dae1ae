"""The heat that a result shows, and the outline of its hottest region."""

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_models.reading import Heat, Reading

_GRID = 256
_SHARE_OF_PEAK = 0.6


def shown_heat(reading: Reading) -> Heat | None:
    """The reading's heat, if it is of something that was found."""
    heat = reading.heat
    assessment = reading.assessments.get(heat.finding) if heat else None
    return heat if assessment and assessment.flagged else None


def hottest_outline(heat: Heat) -> NDArray[np.float64] | None:
    """Return a closed polygon of (x, y) in 0..1, or None if nothing stands out."""
    grid = cv2.resize(heat.ensemble.astype(np.float32), (_GRID, _GRID))
    _, peak, _, hottest = cv2.minMaxLoc(grid)
    if peak <= 0:
        return None
    hot = (grid >= _SHARE_OF_PEAK * peak).view(np.uint8)
    contours, _ = cv2.findContours(hot, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    around_peak = max(contours, key=lambda contour: cv2.pointPolygonTest(contour, hottest, False))
    corners = cv2.approxPolyDP(around_peak, 0.7, closed=True)[:, 0]
    if len(corners) < 3:
        return None
    return (np.vstack([corners, corners[:1]]).astype(np.float64) + 0.5) / _GRID
