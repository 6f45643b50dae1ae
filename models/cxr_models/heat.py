"""From class activation maps to heat that can be drawn over the picture."""

from collections.abc import Mapping

import cv2
import numpy as np

from cxr_models.arrays import Floats
from cxr_models.findings import Assessment
from cxr_models.preprocessing import LungField, blur, resize, view_box
from cxr_models.reading import Heat
from cxr_models.version.manifest import View

HEAT_SIDE = 96
_GRID = 56
_UNFLAGGED_PEAK = 0.15
_FLAGGED_PEAK = 0.6
#: A second side is named if its heat reaches this share of the first's.
_BOTH_SIDES = 0.6


def peak_heat(score: float, threshold: float) -> float:
    """How hot a map's hottest point is. It depends on the score alone, so images compare."""
    if score < threshold:
        return _UNFLAGGED_PEAK * (score / threshold) ** 2
    margin = min(1.0, (score - threshold) / max(1 - threshold, 1e-6))
    return _FLAGGED_PEAK + (1 - _FLAGGED_PEAK) * margin


class HeatPainter:
    """Brings the maps of one lung field to one grid, and places them on the picture."""

    def __init__(self, field: LungField) -> None:
        # One cell of a map is wider than the chest wall, so untrimmed heat spills over it.
        self._lungs = blur(resize(field.lungs, _GRID, _GRID), 1.0)
        self._field = field

    def evidence(self, activation: Floats, view: View) -> Floats:
        """A network's map on the grid that all share, kept to the lungs."""
        smooth = cv2.resize(activation, (48, 48), interpolation=cv2.INTER_CUBIC)
        placed = view_box(view, self._field).paste(np.maximum(smooth, 0), (_GRID, _GRID))
        return blur(placed, 1.2) * self._lungs

    def paint(
        self,
        assessment: Assessment,
        ensemble: Floats,
        by_network: Mapping[str, tuple[Floats, float]],
    ) -> Heat:
        """`by_network` gives each one's evidence and score."""
        threshold = assessment.finding.threshold.flag
        return Heat(
            assessment.finding.key,
            self._placed(ensemble, peak_heat(assessment.score, threshold)),
            {
                name: self._placed(evidence, peak_heat(score, threshold))
                for name, (evidence, score) in by_network.items()
            },
        )

    def zone(self, evidence: Floats) -> str:
        """The side and third of the lungs at the peak. The picture's left is their right."""
        rows, columns = (np.flatnonzero((self._lungs > 0.5).any(axis)) for axis in (1, 0))
        if not rows.size:
            rows = columns = np.array([0, _GRID - 1])
        midline = (columns[0] + columns[-1] + 1) // 2
        places = []
        for side, half in (("right", evidence[:, :midline]), ("left", evidence[:, midline:])):
            if half.size and half.max() >= _BOTH_SIDES * evidence.max():
                down = (half.max(axis=1).argmax() - rows[0]) / (rows[-1] + 1 - rows[0])
                places.append(
                    f"{side} {('upper', 'middle', 'lower')[int(np.clip(3 * down, 0, 2))]}"
                )
        return " and ".join(places) + (" zones" if places[1:] else " zone")

    def _placed(self, evidence: Floats, peak: float) -> Floats:
        heat = self._field.box.paste(evidence, (HEAT_SIDE, HEAT_SIDE))
        heat *= peak / max(float(heat.max()), 1e-12)
        return heat.clip(0, 1)
