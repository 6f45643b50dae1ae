"""The API fields and CSV columns that are documented for two particular findings.

Programs depend on these, so they mean the same under every version. No other module of the admin
UI names a disease.
"""

from collections.abc import Mapping
from typing import Literal

from cxr_models.classes import class_of, class_scores, labels_of
from cxr_models.findings import Presence, Threshold
from cxr_node.results.documented import COVID19, PNEUMONIA

__all__ = ["COVID19", "PNEUMONIA"]

type ClassLabel = Literal["normal", "pneumonia", "covid19", "none"]

#: The keys of `case_fields`, in the order of the CSV file.
CASE_FIELDS = ("pneumonia_score", "covid19_score", "label")
#: The values of the `outcome` filter that mean "flagged for this finding", with its key.
OUTCOMES = {"covid19": COVID19}
#: The fields that hold a flag threshold, with the key of its finding.
THRESHOLD_FIELDS = {"flag_threshold": PNEUMONIA, "covid19_threshold": COVID19}


def case_fields(
    scores: Mapping[str, float], labels: Mapping[str, Presence]
) -> dict[str, float | str | None]:
    """A case's two scores, which add up to the first finding's, and its class.

    Leave a finding out of `scores` to withhold it: its field is then None, and the sum holds.
    """
    shares = class_scores(scores)
    values = shares.get(PNEUMONIA), shares.get(COVID19) if COVID19 in scores else None
    return dict(zip(CASE_FIELDS, (*values, label_of(labels)), strict=True))


def label_of(labels: Mapping[str, Presence | None]) -> str | None:
    """The class that these labels amount to, if they settle it."""
    firm = (Presence.PRESENT, Presence.ABSENT)
    return class_of({key: each == Presence.PRESENT for key, each in labels.items() if each in firm})


def labels_in(label: ClassLabel | None) -> dict[str, Presence | None]:
    """What a class says of each finding. "none" and None withdraw those labels."""
    if label is None or label == "none":
        return dict.fromkeys((PNEUMONIA, COVID19))
    stated = labels_of(label).items()
    return {key: Presence.PRESENT if present else Presence.ABSENT for key, present in stated}


def threshold_fields(thresholds: Mapping[str, Threshold]) -> dict[str, float]:
    """The two flag thresholds. That of a finding which is not looked for is 1: it flags nothing."""
    return {
        name: each.flag if (each := thresholds.get(key)) and each.enabled else 1
        for name, key in THRESHOLD_FIELDS.items()
    }
