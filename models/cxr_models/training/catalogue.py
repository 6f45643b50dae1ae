"""The findings that training knows how to name. It learns those that the labels cover."""

from cxr_models.findings import Finding, Threshold

_UNFITTED = Threshold.at(0.5)


def _finding(key: str, title: str, snomed: str, urgency: int, **rest: object) -> Finding:
    stated = {"key": key, "title": title, "snomed": snomed, "urgency": urgency}
    return Finding.model_validate({"threshold": _UNFITTED, "adults_only": True} | stated | rest)


#: Few children have any label but the first, so the others are for adults.
CATALOGUE = (
    # The networks cannot tell infection from a mass, oedema or collapse.
    _finding(
        "pneumonia", "Lung opacity", "233604007", 5, snomed_term="Pneumonia", adults_only=False
    ),
    _finding(
        "covid19", "COVID-19", "840544004", 5, snomed_term="Suspected COVID-19", parent="pneumonia"
    ),
    _finding("effusion", "Pleural effusion", "60046008", 3),
    _finding("cardiomegaly", "Cardiomegaly", "8186001", 0),
    _finding("pneumothorax", "Pneumothorax", "36118008", 7),
    _finding("atelectasis", "Atelectasis", "46621007", 0),
    _finding("nodule_mass", "Nodule or mass", "309529002", 1, snomed_term="Lung mass"),
)
#: Heat is kept to the lungs, so these have none.
NOT_IN_THE_LUNGS = ("cardiomegaly",)
