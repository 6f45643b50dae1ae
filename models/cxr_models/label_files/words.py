"""The words that people use for a class, a finding, a split, a view, a sex or an age."""

import re
import unicodedata

from cxr_models.classes import CLASSES
from cxr_models.findings import Presence
from cxr_models.label_files.errors import LabelError

CLASS_NAMES = f"{', '.join(CLASSES[:-1])} or {CLASSES[-1]}"
_ADULT_YEARS = 18
_OLDEST_YEARS = 125


def fold(text: str) -> str:
    """Drop letter case, spacing and punctuation: `COVID-19` and `covid_19` are one word."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def _meanings(spellings: dict[str, str]) -> dict[str, str]:
    return {
        fold(word): meaning for meaning, words in spellings.items() for word in words.split(",")
    }


_LABELS = _meanings(
    {
        "normal": "normal, no finding, no findings, healthy, no pneumonia, no abnormality",
        "pneumonia": "pneumonia, bacterial pneumonia, viral pneumonia, pneumonia bacterial,"
        "pneumonia viral, other pneumonia, non-covid pneumonia, non-covid-19 pneumonia,"
        "pneumonia non-covid, pneumonia not covid, pneumonia not covid-19",
        "covid19": "covid, covid-19, sars-cov-2, covid pneumonia, covid-19 pneumonia,"
        "covid positive, covid-19 positive, pneumonia/covid-19, pneumonia/viral/covid-19",
    }
)
_AMBIGUOUS_LABEL = re.compile(
    r"(no[nt]?)covid(19)?|covid(19)?neg(ative)?|pos(itive)?|neg(ative)?|abnormal|other"
    r"|yes|no|true|false|\d+"
)
# Folding would turn "covid?", "COVID -", "-covid" or "pneumonia (-)" into a firm diagnosis.
_DOUBT_OR_DENIAL = re.compile(r"[?!~±¬]|^\W*[-\u2010-\u2015\u2212]|[-\u2010-\u2015\u2212]\W*$")
_PRESENCES = _meanings(
    {
        Presence.PRESENT: "present, yes, y, true, positive, pos",
        Presence.ABSENT: "absent, no, n, false, negative, neg",
        Presence.UNCERTAIN: "uncertain, u, unsure, equivocal, indeterminate, possible, maybe",
    }
)
# -1 is how CheXpert and MIMIC-CXR write it.
_NUMBERED_PRESENCES = {"1": Presence.PRESENT, "0": Presence.ABSENT, "-1": Presence.UNCERTAIN}
_SPLITS = _meanings(
    {
        "train": "train, training",
        "val": "val, valid, validation, validate, dev",
        "test": "test, testing, holdout",
        "external": "external",
    }
)
_VIEWS = _meanings(
    {
        "PA": "pa, posteroanterior, pa erect",
        "AP": "ap, anteroposterior, ap supine, ap erect, ap semi-erect, ap portable",
    }
)
_SEXES = _meanings({"F": "f, female, woman, w", "M": "m, male, man", "O": "o, other, x, d"})
_AGE_GROUPS = _meanings(
    {"adult": "adult, adults", "child": "paediatric, pediatric, child, children, infant"}
)
_UNITS_A_YEAR = {"y": 1, "m": 12, "w": 52, "d": 365}
_AGE = re.compile(
    r"(?P<bound>[<>]=?)?(?P<low>\d+(?:[.,]\d+)?)(?:[-\u2013](?P<high>\d+)|(?P<plus>\+))?"
    r"(?P<unit>y|yo|yrs?|years?|m|mo|months?|w|weeks?|d|days?)?"
)
_UNKNOWN = {"", "unknown", "unk", "na", "nan", "null", "none", "notrecorded", "missing"}


def is_unknown(text: str) -> bool:
    """Whether `text` stands for a missing value."""
    return fold(text) in _UNKNOWN


def parse_label(text: str) -> str:
    """Return the class that `text` names, or raise `LabelError`. Nothing is guessed."""
    word = fold(text)
    if _AMBIGUOUS_LABEL.fullmatch(word) or _DOUBT_OR_DENIAL.search(text):
        cause = f"the label {text!r} could mean more than one class"
    elif word in _LABELS:
        return _LABELS[word]
    else:
        cause = f"the label {text!r} is not known"
    raise LabelError(f"{cause}; write {CLASS_NAMES}")


def parse_presence(text: str, finding: str) -> Presence | None:
    """What a cell says of a finding, or None if it says nothing."""
    word = fold(text)
    if number := re.fullmatch(r"(-1|0|1)([.,]0{1,2})?", text.replace("\u2212", "-")):
        return _NUMBERED_PRESENCES[number[1]]
    if text == "?":
        return Presence.UNCERTAIN
    if word in _PRESENCES and not _DOUBT_OR_DENIAL.search(text):
        return Presence(_PRESENCES[word])
    # "none" and a lone dash are written both for an absent finding and for a missing value.
    if not text or word in _UNKNOWN - {"", "none"}:
        return None
    raise LabelError(
        f"the value {text!r} for {finding} is not known; write 1, 0 or uncertain, or leave it empty"
    )


def names_split(text: str) -> bool:
    """Whether `text` is one of the names of a split."""
    return fold(text) in _SPLITS


def parse_split(text: str) -> str:
    """The split that `text` names, or an empty string."""
    return _look_up(text, _SPLITS, "split", "train, val, test or external")


def parse_sex(text: str) -> str:
    """F, M, O or an empty string."""
    return "" if fold(text) == "u" else _look_up(text, _SEXES, "sex", "F, M or O")


def parse_view(text: str) -> str:
    """Views other than PA and AP keep their name; the chest check decides what is read."""
    return "" if is_unknown(text) else _VIEWS.get(fold(text), text.upper())


def parse_age_group(text: str) -> str:
    """Accept a group's name, years, a DICOM age (`006M`) or a band (`40-49`, `>89`, `90+`)."""
    age = _AGE.fullmatch("".join(text.casefold().split()))
    if not age:
        return _look_up(text, _AGE_GROUPS, "age", "years, adult or child")
    units = _UNITS_A_YEAR[(age["unit"] or "y")[0]]
    years = float(age["low"].replace(",", ".")) / units
    if years > _OLDEST_YEARS:
        raise LabelError(f"the age {text!r} is not possible; write years or leave it empty")

    youngest = oldest = years
    if age["bound"] in ("<", "<="):
        youngest, oldest = 0, years - (age["bound"] == "<") / 365
    elif age["bound"] or age["plus"]:
        oldest = _OLDEST_YEARS
    elif age["high"]:
        oldest = int(age["high"]) / units
    if (youngest < _ADULT_YEARS) != (oldest < _ADULT_YEARS):
        return ""  # The band holds both children and adults.
    return "child" if oldest < _ADULT_YEARS else "adult"


def parse_identifier(text: str) -> str:
    """A patient ID or an accession number, unless a spreadsheet has rounded it."""
    if re.fullmatch(r"\d([.,]\d+)?E\+\d+", text, re.IGNORECASE):
        raise LabelError(
            "a spreadsheet has rounded the identifier (as in 1.23E+11); "
            "format the column as text and export it again from the original"
        )
    return "" if is_unknown(text) else text


def _look_up(text: str, meanings: dict[str, str], subject: str, choices: str) -> str:
    if is_unknown(text):
        return ""
    if fold(text) not in meanings:
        raise LabelError(f"the {subject} {text!r} is not known; write {choices}")
    return meanings[fold(text)]
