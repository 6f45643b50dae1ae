"""The API fields and CSV columns that are documented for two particular findings.

Programs depend on these, so they mean the same under every version. No other module of the admin
UI names a disease.
"""

from collections.abc import Mapping
from typing import Any, Literal

from cxr_admin_ui.web.inputs import Input, Share
from cxr_models.classes import CLASSES, class_of, class_scores, labels_of
from cxr_models.findings import Presence, Threshold
from cxr_node.results.documented import COVID19, PNEUMONIA

#: The finding that a figure is of, where a documented field names none.
MAIN_FINDING = PNEUMONIA

type ClassLabel = Literal["normal", "pneumonia", "covid19", "none"]

#: The keys of `case_fields`, in the order of the CSV file.
CASE_FIELDS = ("pneumonia_score", "covid19_score", "label")
#: The values of the `outcome` filter that mean "flagged for this finding", with its key.
OUTCOMES = {"covid19": COVID19}
#: The fields that hold a flag threshold, with the key of its finding.
THRESHOLD_FIELDS = {"flag_threshold": PNEUMONIA, "covid19_threshold": COVID19}


class ThresholdFields(Input):
    flag_threshold: Share | None = None
    covid19_threshold: Share | None = None

    def changed_flags(self, in_force: Mapping[str, Threshold]) -> dict[str, float]:
        """By finding, the flag thresholds that were given and are not those in force."""
        return {
            THRESHOLD_FIELDS[name]: given
            for name, value in threshold_fields(in_force).items()
            if (given := getattr(self, name)) not in (None, value)
        }


def case_fields(
    scores: Mapping[str, float], labels: Mapping[str, Presence]
) -> dict[str, float | str | None]:
    """A case's two scores, which add up to the first finding's, and its class.

    Leave a finding out of `scores` to withhold it: its field is then None, and the sum holds.
    """
    shares = class_scores(scores)
    values = shares.get(PNEUMONIA), shares.get(COVID19) if COVID19 in scores else None
    return dict(zip(CASE_FIELDS, (*values, label_of(labels)), strict=True))


def with_both(scores: Mapping[str, float]) -> dict[str, float]:
    """For the API, whose two scores can be added even if the version has only the first."""
    return {COVID19: 0.0, **scores}


def with_one_score(details: dict[str, Any]) -> dict[str, Any]:
    """An audit entry that release 0.1.0 wrote, with the sum of its two scores: that was flagged."""
    parts = [details[name] for name in CASE_FIELDS[:2] if name in details]
    rest = {name: value for name, value in details.items() if name not in CASE_FIELDS[:2]}
    return rest | {"scores": {PNEUMONIA: sum(parts)}} if parts else details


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


def network_fields(by_network: Mapping[str, Mapping[str, float]]) -> dict[str, dict[str, float]]:
    """Each network's shares of the three classes, for those that score them."""
    return {name: shares for name, own in by_network.items() if (shares := class_scores(own))}


def short_thresholds(thresholds: Mapping[str, Threshold]) -> dict[str, float]:
    """The two flag thresholds, as a preview and a manifest name them."""
    fields = threshold_fields(thresholds).items()
    return {name.removesuffix("_threshold"): value for name, value in fields}


def manifest_fields(thresholds: Mapping[str, Threshold]) -> dict[str, object]:
    """What a version's findings amount to in classes and two thresholds."""
    classes = [name for name in CLASSES if name in thresholds or name == CLASSES[0]]
    return {"classes": classes, "thresholds": short_thresholds(thresholds)}


def effect_fields(by_finding: Mapping[str, Mapping[str, Any]]) -> dict[str, object]:
    """The fields of one side of a preview, from each finding's."""
    nothing = {"count": 0, "of": 0}
    blank = {"flags_a_day": 0, "sensitivity": nothing, "specificity": nothing}
    first, kind = (by_finding.get(key, blank) for key in (PNEUMONIA, COVID19))
    cleared = kind["specificity"]
    return {
        "thresholds": short_thresholds({key: own["threshold"] for key, own in by_finding.items()}),
        "covid19_a_day": kind["flags_a_day"],
        "sensitivity": first["sensitivity"],
        "specificity": first["specificity"],
        "false_covid19": {"count": cleared["of"] - cleared["count"], "of": cleared["of"]},
    }
