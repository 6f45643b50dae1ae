"""What the models concluded about one picture."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

FINDINGS = ("none", "pneumonia", "covid19")


@dataclass(frozen=True, eq=False)
class Verdict:
    flagged: bool
    finding: str  # one of FINDINGS
    scores: Mapping[str, float]  # by class: normal, pneumonia and covid19
    models: Mapping[str, Mapping[str, float]]
    model_version: str
    flag_threshold: float
    covid19_threshold: float
    heat: NDArray[np.float32]  # small, spanning the whole picture, 0..1 on an absolute scale
    child: bool = False  # the models' own view, which the header may not give

    def __post_init__(self) -> None:
        if self.finding not in FINDINGS or bool(self.flagged) == (self.finding == "none"):
            raise ValueError(f"finding {self.finding!r} does not go with flagged={self.flagged}")
        scores = [value for each in (self.scores, *self.models.values()) for value in each.values()]
        if not all(-1e-4 <= score <= 1 + 1e-4 for score in scores):  # NaN fails too
            raise ValueError("scores must lie between 0 and 1")
        if not np.isfinite([self.flag_threshold, self.covid19_threshold]).all():
            raise ValueError("thresholds must be finite")
        if self.heat.ndim != 2 or not np.isfinite(self.heat).all():
            raise ValueError("heat must be a finite two-dimensional array")

    def mentions_covid19(self, child_by_header: bool) -> bool:
        """The class was learnt from adults alone, and a two-class version scores it exactly 0."""
        return self.scores["covid19"] > 0 and not (self.child or child_by_header)


def triage_score(scores: Mapping[str, float]) -> float:
    """Return what is compared with the flag threshold: any pneumonia, COVID-19 included."""
    return min(1.0, float(scores["pneumonia"]) + float(scores["covid19"]))
