"""Verdicts with made-up scores, for testing results without running the models."""

import numpy as np

from cxr_node.results import Verdict

MODELS = ("cresnext", "twoscale", "focuscovid", "inasnet")
SCORES = {
    "none": (0.93, 0.05, 0.02),
    "pneumonia": (0.08, 0.71, 0.21),
    "covid19": (0.02, 0.04, 0.94),
}
HOT_SPOT = (0.3, 0.55)  # x, y


def verdict(finding="pneumonia", **changes):
    """Return a verdict whose heat peaks at HOT_SPOT, with a weaker patch in the other lung."""
    y, x = (np.mgrid[:96, :96] + 0.5) / 96
    heat = np.exp(-((x - HOT_SPOT[0]) ** 2 / 0.015 + (y - HOT_SPOT[1]) ** 2 / 0.03))
    heat += 0.7 * np.exp(-((x - 0.72) ** 2 + (y - 0.35) ** 2) / 0.008)
    normal, pneumonia, covid19 = SCORES[finding]
    values = {
        "flagged": finding != "none",
        "finding": finding,
        "scores": {"normal": normal, "pneumonia": pneumonia, "covid19": covid19},
        "models": {
            name: {"normal": normal + n / 100, "pneumonia": pneumonia - n / 100, "covid19": covid19}
            for n, name in enumerate(MODELS)
        },
        "model_version": "made-up-1",
        "flag_threshold": 0.35,
        "covid19_threshold": 0.9,
        "heat": (heat * (0.14 if finding == "none" else 0.95)).astype(np.float32),
    }
    return Verdict(**values | changes)
