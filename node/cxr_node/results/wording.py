"""Every sentence that a result says, so that all its objects agree.

All of it is ASCII, since a result inherits the character set of its source.
"""

from cxr_node.results.verdict import Verdict, triage_score

_HEADLINES = {
    "none": "No pneumonia pattern found",
    "pneumonia": "Pneumonia pattern found",
    "covid19": "Pneumonia pattern, possibly COVID-19",
}
NOT_ANALYSED = "Not analysed"
DISCLAIMER = "Unverified AI result, not from a cleared medical device."
SCOPE = "Nothing but pneumonia was looked for: masses, pneumothorax and all else are not excluded."
NO_CONCLUSION = "This says nothing about the patient. The image needs reading as usual."

_MODEL_NAMES = {
    "cresnext": "CResNeXt",
    "twoscale": "2Scale",
    "focuscovid": "FocusCovid",
    "inasnet": "INASNET",
}


def headline(finding: str) -> str:
    return _HEADLINES[finding]


def model_name(key: str) -> str:
    return _MODEL_NAMES.get(key, key)


def series_description(verdict: Verdict, what: str) -> str:
    """Put the verdict first, since series lists show only the first few words."""
    return f"{'FLAGGED: ' if verdict.flagged else ''}{headline(verdict.finding)} (AI {what})"


def percent(score: float) -> str:
    # A calibrated score is never a certainty, so rounding must not make it read as one.
    return f"{min(max(score, 0.001), 0.999):.1%}"


def score_line(verdict: Verdict) -> str:
    return (
        f"Pneumonia score {percent(triage_score(verdict.scores))}, "
        f"flag threshold {verdict.flag_threshold:.1%}"
    )


def covid19_line(verdict: Verdict) -> str:
    return (
        f"COVID-19 score {percent(verdict.scores['covid19'])}, "
        f"threshold {verdict.covid19_threshold:.1%}"
    )


def models_line(verdict: Verdict) -> str:
    return ", ".join(
        f"{model_name(key)} {percent(triage_score(scores))}"
        for key, scores in verdict.models.items()
    )
