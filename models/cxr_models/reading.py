"""What a version made of one image: the one result type, from inference to every output."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from cxr_models.arrays import Floats
from cxr_models.classes import class_scores
from cxr_models.findings import Assessment, Finding, assess


@dataclass(frozen=True, eq=False)
class Heat:
    """Where the networks saw one finding."""

    finding: str  #: its key
    #: Small, and spanning the whole picture. Its peak is 0.6 to 1 if flagged, else at most 0.15.
    ensemble: Floats
    by_network: Mapping[str, Floats] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.ensemble.ndim != 2 or not np.isfinite(self.ensemble).all():
            raise ValueError("heat must be a finite two-dimensional array")

    def moved(self, move: Callable[[Floats], Floats]) -> Self:
        """The same heat for a turned or mirrored picture."""
        by_network = {name: move(each) for name, each in self.by_network.items()}
        return replace(self, ensemble=move(self.ensemble), by_network=by_network)


@dataclass(frozen=True, eq=False)
class Reading:
    """Show only `assessments`: `scores` also holds findings that do not apply to this patient."""

    version_id: str
    findings: tuple[Finding, ...]  #: the version's, with the thresholds that were in force
    scores: Mapping[str, float]  #: by finding; a parent's includes its kinds
    network_scores: Mapping[str, Mapping[str, float]]  #: by network, then by finding
    child: bool = False  #: by the header or by the pixels
    heat: Heat | None = None
    #: Where each flagged finding lies, if that is known, as in "right lower zone".
    zones: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for scores in (self.scores, *self.network_scores.values()):
            if not all(0 <= score <= 1 for score in scores.values()):  # NaN fails too.
                raise ValueError("scores must lie between 0 and 1")

    @cached_property
    def assessments(self) -> dict[str, Assessment]:
        """Every finding that was looked for, in the version's order."""
        return assess(self.findings, self.scores, self.child)

    @cached_property
    def found(self) -> list[Assessment]:
        """The flagged findings, the most urgent first. A kind goes before its parent."""
        flagged = [each for each in self.assessments.values() if each.flagged]
        return sorted(flagged, key=lambda each: (-each.finding.urgency, not each.finding.parent))

    @property
    def found_first(self) -> list[Assessment]:
        """Every finding that was looked for: the flagged by urgency, then the version's order."""
        looked_for = self.assessments.values()
        return sorted(looked_for, key=lambda each: -each.flagged * (each.finding.urgency + 1))

    @property
    def most_urgent(self) -> Assessment | None:
        """The finding that raises the study's priority, if any does."""
        return next((each for each in self.found if each.finding.urgency), None)

    @property
    def flagged(self) -> bool:
        """The triage decision."""
        return self.most_urgent is not None

    @property
    def finding(self) -> str:
        """The key of the most urgent finding, or "none"."""
        return self.most_urgent.finding.key if self.most_urgent else "none"

    @property
    def networks_disagree(self) -> bool:
        """Whether one network alone would have flagged an urgent finding, and another not."""
        for key, each in self.assessments.items():
            if each.finding.urgency and not each.finding.parent:
                own = [scores[key] for scores in self.network_scores.values() if key in scores]
                if own and min(own) < each.finding.threshold.flag <= max(own):
                    return True
        return False

    def as_json(self) -> dict[str, object]:
        """The documented fields of an analysed image."""
        return {
            "flagged": self.flagged,
            "finding": self.finding,
            "findings": {
                key: {"score": each.score, "flagged": each.flagged, "band": each.band}
                | ({"zone": self.zones[key]} if key in self.zones else {})
                for key, each in self.assessments.items()
            },
            "scores": class_scores(self.scores),
            "models": {
                name: shares
                for name, scores in self.network_scores.items()
                if (shares := class_scores(scores))
            },
            "model_version": self.version_id,
        }
