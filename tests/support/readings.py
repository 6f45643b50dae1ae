"""Readings with made-up scores, for testing results without running the models."""

import numpy as np

from cxr_models.findings import Finding, Threshold, with_thresholds
from cxr_models.reading import Heat, Reading
from cxr_models.version import format1

MODELS = ("cresnext", "twoscale", "focuscovid", "inasnet")
SCORES = {
    "none": {"pneumonia": 0.07, "covid19": 0.02},
    "pneumonia": {"pneumonia": 0.92, "covid19": 0.21},
    "covid19": {"pneumonia": 0.98, "covid19": 0.94},
}
HOT_SPOT = (0.3, 0.55)  # x, y


def finding_of(key, title, snomed="36118008", flag=0.35, **fields):
    return Finding(key=key, title=title, snomed=snomed, threshold=Threshold.at(flag), **fields)


FORMAT_1 = format1.findings(0.35, 0.9)
FOUR = (
    finding_of("pneumonia", "Lung opacity", "233604007", snomed_term="Pneumonia", urgency=5),
    finding_of(
        *("covid19", "COVID-19", "840544004", 0.9),
        snomed_term="Suspected COVID-19",
        urgency=5,
        parent="pneumonia",
        adults_only=True,
    ),
    finding_of("effusion", "Pleural effusion", "60046008", urgency=3, adults_only=True),
    finding_of("cardiomegaly", "Cardiomegaly", "8186001", urgency=0, adults_only=True),
)
_FURTHER = (
    "Atelectasis, Consolidation, Infiltration, Oedema, Emphysema, Fibrosis, Pleural thickening, "
    "Hernia, Lung lesion, Fracture, Enlarged cardiomediastinum, TB, Pneumoperitoneum, Scoliosis"
)
TWENTY = (
    *FOUR,
    finding_of("pneumothorax", "Pneumothorax", urgency=9),
    finding_of("nodule_mass", "Nodule or mass"),
    *(finding_of(title.lower().replace(" ", "_"), title) for title in _FURTHER.split(", ")),
)


def heat_of(key, peak=0.95):
    """Heat that peaks at HOT_SPOT, with a weaker patch in the other lung."""
    y, x = (np.mgrid[:96, :96] + 0.5) / 96
    heat = np.exp(-((x - HOT_SPOT[0]) ** 2 / 0.015 + (y - HOT_SPOT[1]) ** 2 / 0.03))
    heat += 0.7 * np.exp(-((x - 0.72) ** 2 + (y - 0.35) ** 2) / 0.008)
    return Heat(key, (heat * peak).astype(np.float32))


def reading(finding="pneumonia", findings=FORMAT_1, scores=None, off=(), **changes):
    """`finding` is a key of SCORES, and `scores` gives any further ones that are not low.

    The four networks score FOUR's findings, and "acme" the rest. `off` are switched off.
    """
    stated = SCORES[finding] | (scores or {})
    scores = {each.key: stated.get(each.key, 0.04) for each in findings}
    shipped = {each.key: scores[each.key] for each in FOUR if each.key in scores}
    networks = {
        name: {key: max(0, score - n / 100 * (key != "covid19")) for key, score in shipped.items()}
        for n, name in enumerate(MODELS)
    }
    if further := {key: score for key, score in scores.items() if key not in shipped}:
        networks["acme"] = further
    switched_off = Threshold(flag=0.35, high=0.7, enabled=False)
    values = {
        "version_id": "made-up-1",
        "findings": with_thresholds(findings, dict.fromkeys(off, switched_off)),
        "scores": scores,
        "network_scores": networks,
        "heat": heat_of("pneumonia", 0.14 if finding == "none" else 0.95),
        "zones": {} if finding == "none" else {"pneumonia": "right middle zone"},
    }
    return Reading(**values | changes)
