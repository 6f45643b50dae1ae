"""What each output of a network is to learn from each chest, and how often a chest is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cxr_models.arrays import Floats
from cxr_models.findings import Finding
from cxr_models.training.catalogue import CATALOGUE
from cxr_models.training.dataset import Dataset, has_both

#: Labels of findings that will not be served still teach the features, at this weight.
_SIDE_TASK = 0.3
_KINDS = {finding.key for finding in CATALOGUE if finding.parent}
_SMALLEST_GROUP = 40
_GROUP_POWER = -0.4


@dataclass(frozen=True)
class Targets:
    keys: tuple[str, ...]  #: of the outputs: the findings, then any side tasks
    weights: Floats  #: of each output in the loss
    kinds: NDArray[np.bool_]  #: which outputs are a kind of another finding
    labels: Floats  #: [chests, outputs], with NaN for unknown
    data: Dataset

    @classmethod
    def of(cls, data: Dataset, findings: Sequence[Finding], *, robust: bool) -> Self:
        """`robust` adds side tasks, and leaves out the labels that a source gives away."""
        parents = {finding.key: finding.parent for finding in findings}
        others = {key for chest in data.chests for key in chest.example.labels} - {*parents}
        sides = [key for key in sorted(others) if robust and has_both(data.comparable_labels(key))]
        sides = [key for key in sides if key not in _KINDS]
        columns = []
        for key in (*parents, *sides):
            if parent := parents.get(key):
                columns.append(np.where(data.labels(parent) == 1, data.labels(key), np.nan))
            else:
                columns.append(data.comparable_labels(key) if robust else data.labels(key))
        return cls(
            keys=(*parents, *sides),
            weights=np.array([1] * len(parents) + [_SIDE_TASK] * len(sides), np.float32),
            kinds=np.array([bool(parents.get(key)) for key in (*parents, *sides)]),
            labels=np.column_stack(columns).astype(np.float32),
            data=data,
        )

    def chances(self, *, taught: bool) -> NDArray[np.float64]:
        """Of being drawn: more for a small group of one source, view and set of labels.

        That weakens what the source and the view say of the labels. A chest with no label is of use
        only if a teacher has read it.
        """
        served = np.nan_to_num(self.labels[:, (self.weights == 1) & ~self.kinds], nan=2)
        unlabelled = (served == 2).all(axis=1)
        groups = [
            f"{row}" + ("" if blank else f"{chest.example.source} {chest.example.view == 'PA'}")
            for chest, row, blank in zip(self.data.chests, served, unlabelled, strict=True)
        ]
        _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        weights = np.maximum(sizes[group], _SMALLEST_GROUP) ** _GROUP_POWER
        weights *= [chest.example.trust**0.5 for chest in self.data.chests]
        weights *= np.where(self.data.children, 1.5, 1)  # Their few groups are large ones.
        weights[unlabelled] *= 1.5 if taught else 0
        return np.asarray(weights / weights.sum())
