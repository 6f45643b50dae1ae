"""The numbers in a structured report, and the private codes that name them."""

from collections.abc import Iterator
from typing import NamedTuple

from cxr_node.results.verdict import Verdict, triage_score
from cxr_node.results.wording import headline, model_name

# No public code says "this model's score for that class" (PS3.16 8.2 allows private schemes,
# and so does HL7 table 0396).
PRIVATE_SCHEME = "99CXRTRIAGE"

_CLASSES = {
    "normal": ("NONE", "no pneumonia"),
    "covid19": ("COV", "COVID-19"),
    "pneumonia": ("PNEU", "other pneumonia"),
}


class Quantity(NamedTuple):
    code: str
    meaning: str
    model: str = ""  # empty for the ensemble


def quantities(verdict: Verdict, name_covid19: bool) -> dict[Quantity, float]:
    """Return percentages, the most telling first: OHIF shows only five."""
    return {quantity: round(100 * float(x), 2) for quantity, x in _scores(verdict, name_covid19)}


def _scores(verdict: Verdict, name_covid19: bool) -> Iterator[tuple[Quantity, float]]:
    # OHIF shows the names of measurements but not the finding, so this name carries the verdict.
    meaning = f"{headline(verdict.finding)}, AI score"
    yield Quantity("SCORE", meaning), triage_score(verdict.scores)
    yield Quantity("THRESHOLD", "Flag threshold (unverified AI)"), verdict.flag_threshold
    for model, scores in {"": verdict.scores, **verdict.models}.items():
        name, prefix = model_name(model) or "Ensemble", model[:10].upper() or "ENSEMBLE"
        if name_covid19:
            for key, (code, meaning) in _CLASSES.items():
                yield Quantity(f"{prefix}.{code}", f"{name}: {meaning}", model), scores[key]
        elif model:
            yield Quantity(f"{prefix}.ANY", f"{name}: pneumonia", model), triage_score(scores)
    if name_covid19:
        yield Quantity("THRESHOLD.COV", "COVID-19 threshold"), verdict.covid19_threshold
