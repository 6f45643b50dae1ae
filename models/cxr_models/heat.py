"""From Grad-CAM maps to heat that can be drawn over the picture."""

import cv2
import numpy as np

from cxr_models.classes import Floats
from cxr_models.preprocessing import Box, blur, resize

HEAT_SIDE = 96
_FIELD_SIDE = 48
_UNFLAGGED_PEAK = 0.15
_FLAGGED_PEAK = 0.6


def peak_heat(flag_score: float, threshold: float) -> float:
    """How hot a map's hottest point is. It depends on the score alone, so images compare."""
    if flag_score < threshold:
        return _UNFLAGGED_PEAK * (flag_score / threshold) ** 2
    margin = min(1.0, (flag_score - threshold) / max(1 - threshold, 1e-6))
    return _FLAGGED_PEAK + (1 - _FLAGGED_PEAK) * margin


class HeatPainter:
    """Places maps of one lung field on the picture that it was cut from."""

    def __init__(self, lungs: Floats, box: Box) -> None:
        # One cell of a map is wider than the chest wall, so untrimmed heat spills over it.
        self._lungs = blur(resize(lungs, _FIELD_SIDE, _FIELD_SIDE), 1.0)
        self._box = box

    def evidence(self, cam: Floats) -> Floats:
        """A model's map on the grid that all models share, kept to the lungs."""
        smooth = cv2.resize(cam, (_FIELD_SIDE, _FIELD_SIDE), interpolation=cv2.INTER_CUBIC)
        return blur(np.maximum(smooth, 0), 1.2) * self._lungs

    def paint(self, evidence: Floats, peak: float) -> Floats:
        # A map can be zero throughout, when the score rests on the absence of normal lung.
        shown = evidence if evidence.any() else self._lungs
        heat = self._box.paste(shown, (HEAT_SIDE, HEAT_SIDE))
        heat *= peak / max(float(heat.max()), 1e-12)
        return heat.clip(0, 1)
