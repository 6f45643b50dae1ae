"""The outline of the hottest region of a heat map."""

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_node.results.verdict import Verdict

_GRID = 256
_SHARE_OF_PEAK = 0.6


def hottest_outline(verdict: Verdict) -> NDArray[np.float64] | None:
    """Return a closed polygon of (x, y) in 0..1, or None if nothing stands out."""
    if not verdict.flagged:
        return None
    heat = cv2.resize(verdict.heat.astype(np.float32), (_GRID, _GRID))
    _, peak, _, hottest = cv2.minMaxLoc(heat)
    if peak <= 0:
        return None
    hot = (heat >= _SHARE_OF_PEAK * peak).view(np.uint8)
    contours, _ = cv2.findContours(hot, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    around_peak = max(contours, key=lambda contour: cv2.pointPolygonTest(contour, hottest, False))
    corners = cv2.approxPolyDP(around_peak, 0.7, closed=True)[:, 0]
    if len(corners) < 3:
        return None
    return (np.vstack([corners, corners[:1]]).astype(np.float64) + 0.5) / _GRID
