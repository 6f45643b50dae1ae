"""The SR codes, OBX codes and webhook fields that are documented for two particular findings.

Receivers depend on these, so they mean the same under every version. No other module of the
results names a disease.
"""

from collections.abc import Iterator

from cxr_models.classes import class_scores
from cxr_models.findings import Assessment
from cxr_models.reading import Reading
from cxr_models.version.manifest import NETWORK_TITLES
from cxr_node.results.codes import Code, Measurement

PNEUMONIA, COVID19 = "pneumonia", "covid19"
FINDING = PNEUMONIA  #: The one that the documented score and threshold are of.

_CLASSES = {
    "normal": ("NONE", "no pneumonia"),
    "covid19": ("COV", "COVID-19"),
    "pneumonia": ("PNEU", "other pneumonia"),
}


def covers_version(reading: Reading) -> bool:
    """Whether the version has no further findings. Its messages then have no further fields."""
    return all(finding.key in (PNEUMONIA, COVID19) for finding in reading.findings)


def assessments(reading: Reading) -> list[Assessment]:
    """Those of the two that were looked for, the parent first."""
    return [each for each in _both(reading) if each]


def measurements(reading: Reading, headline: str) -> Iterator[Measurement]:
    """The numbers of their measurement group, the most telling first: OHIF shows only five."""
    pneumonia, covid19 = _both(reading)
    assert pneumonia
    yield Measurement(Code("SCORE", headline), pneumonia.score)
    threshold = Code("THRESHOLD", "Flag threshold (unverified AI)")
    yield Measurement(threshold, pneumonia.finding.threshold.flag)
    for network, title in {"": "Ensemble", **NETWORK_TITLES}.items():
        scores = reading.network_scores.get(network, {}) if network else reading.scores
        prefix = network.upper() or "ENSEMBLE"
        if covid19 and COVID19 in scores:
            shares = class_scores(scores)
            for name, (suffix, meaning) in _CLASSES.items() if shares else ():
                code = Code(f"{prefix}.{suffix}", f"{title}: {meaning}")
                yield Measurement(code, shares[name], network)
        elif network and PNEUMONIA in scores:
            code = Code(f"{prefix}.ANY", f"{title}: pneumonia")
            yield Measurement(code, scores[PNEUMONIA], network)
    if covid19:
        code = Code("THRESHOLD.COV", "COVID-19 threshold")
        yield Measurement(code, covid19.finding.threshold.flag)


def observations(reading: Reading) -> Iterator[Measurement]:
    """The numbers of an HL7 message."""
    pneumonia, covid19 = _both(reading)
    if pneumonia:
        yield Measurement(Code("SCORE", "Pneumonia score"), pneumonia.score)
        yield Measurement(Code("THRESHOLD", "Flag threshold"), pneumonia.finding.threshold.flag)
    if covid19:
        yield Measurement(Code("COVID19", "COVID-19 score"), covid19.score)


def webhook_fields(reading: Reading) -> dict[str, float | None]:
    """The numbers of a webhook's event. One that was not looked for is None."""
    pneumonia, covid19 = _both(reading)
    return {
        "score": pneumonia.score if pneumonia else None,
        "threshold": pneumonia.finding.threshold.flag if pneumonia else None,
        "covid19_score": covid19.score if covid19 else None,
    }


def _both(reading: Reading) -> tuple[Assessment | None, Assessment | None]:
    pneumonia, covid19 = map(reading.assessments.get, (PNEUMONIA, COVID19))
    return pneumonia, covid19 if covid19 and covid19.finding.parent == PNEUMONIA else None
