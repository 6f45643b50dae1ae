"""The three classes of the documented `scores`, `models` and `label` fields, as findings."""

from collections.abc import Mapping

CLASSES = ("normal", "pneumonia", "covid19")


def class_scores(scores: Mapping[str, float]) -> dict[str, float]:
    """Shares that add up to 1, from scores by finding. Empty if pneumonia was not scored."""
    if "pneumonia" not in scores:
        return {}
    either, covid19 = scores["pneumonia"], scores.get("covid19", 0.0)
    return {"normal": 1 - either, "pneumonia": either - covid19, "covid19": covid19}


def labels_of(name: str) -> dict[str, bool]:
    """Whether each finding is present in a class. "normal" says nothing of any other finding."""
    return {"pneumonia": name != "normal", "covid19": name == "covid19"}


def class_of(labels: Mapping[str, bool]) -> str | None:
    """The class that these labels amount to, if they settle it."""
    if labels.get("covid19"):
        return "covid19"
    return {True: "pneumonia", False: "normal", None: None}[labels.get("pneumonia")]
