"""The codes that name a result's numbers and findings, in DICOM and HL7 alike."""

from typing import NamedTuple

from cxr_models.findings import Band, Finding

# No public code says "this model's score for that finding" (PS3.16 8.2 allows private schemes,
# and so does HL7 table 0396).
PRIVATE_SCHEME = "99CXRTRIAGE"


class Code(NamedTuple):
    """A coded concept, by default in the node's private scheme."""

    value: str
    meaning: str
    scheme: str = PRIVATE_SCHEME


class Measurement(NamedTuple):
    """A score or a threshold, with the code that names it."""

    name: Code
    share: float  # from 0 to 1
    network: str = ""  # empty for the ensemble


def code_of(finding: Finding) -> Code:
    """The SNOMED CT code that says that a finding is present."""
    return Code(finding.snomed, finding.snomed_term, "SCT")


def band_code(band: Band) -> Code:
    """The code of a band, as the value of an observation."""
    return Code(band.upper(), band.capitalize())


def name_code(what: str, finding: Finding, meaning: str, network: str = "") -> Code:
    """The name of one fact about a finding, as in SCORE-KEY or SCORE-KEY-NETWORK.

    No key and no documented code has a hyphen, so no two of these are alike.
    """
    return Code("-".join(filter(None, (what, finding.key, network))).upper(), meaning)
