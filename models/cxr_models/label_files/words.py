"""The words that people use for a class, a split, a view, a sex or an age."""

import re
import unicodedata

from cxr_models.label_files.errors import LabelError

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
_SPLITS = _meanings(
    {
        "train": "train, training",
        "val": "val, valid, validation, validate, dev",
        "test": "test, testing, holdout",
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
    return fold(text) in _UNKNOWN


def parse_label(text: str) -> str:
    """Return the class that `text` names, or raise `LabelError`. Nothing is guessed."""
    word = fold(text)
    if not text.strip():
        cause = "the label is empty"
    elif _AMBIGUOUS_LABEL.fullmatch(word) or _DOUBT_OR_DENIAL.search(text):
        cause = f"the label {text!r} could mean more than one class"
    elif word in _LABELS:
        return _LABELS[word]
    else:
        cause = f"the label {text!r} is not known"
    raise LabelError(f"{cause}; write normal, pneumonia or covid19")


def names_split(text: str) -> bool:
    return fold(text) in _SPLITS


def parse_split(text: str) -> str:
    return _look_up(text, _SPLITS, "split", "train, val or test")


def parse_sex(text: str) -> str:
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
