"""The TOML files that hold a language's terms. They are plain phrases, so none can be slow."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationError

from cxr_models.findings import Key, Record

SHIPPED = Path(__file__).with_name("en.toml")
_MAX_BYTES = 200_000
_MAX_WORDS = 8
_MAX_SPELLINGS = 500
# Numbers say nothing here, and the slash of a date is no "or".
_WORD = re.compile(r"[^\W\d_]+|[,;:?&]|/(?!\d)|-(?<!\S-)(?!\S)")
_WORD_IN_ASCII = re.compile(_WORD.pattern.replace(r"[^\W\d_]", "[a-z]"))  # It is faster.
_ACCENTS_AND_INVISIBLES = re.compile("[\u0300-\u036f\xad\u200c\u200d\u2060\ufeff]")

type Phrase = tuple[str, ...]


class InvalidTerms(ValueError):
    """A file of terms cannot be used. The message names the file and the place."""


def words_of(text: str) -> list[str]:
    """The words and the marks that matter, without case or accents."""
    if text.isascii():
        return _WORD_IN_ASCII.findall(text.lower())
    text = _ACCENTS_AND_INVISIBLES.sub("", unicodedata.normalize("NFKD", text))
    return _WORD.findall(text.casefold().replace("\u2013", "-").replace("\u2014", " - "))


def spellings(term: str) -> Iterator[Phrase]:
    """Each phrase that a term stands for: `a|b c` is `a c` and `b c`."""
    choices = [[words_of(word) for word in part.split("|")] for part in term.split()]
    for chosen in product(*choices):
        yield tuple(word for words in chosen for word in words)


def _plain(term: str) -> str:
    if re.search(r"[*+\\\[\](){}^$]", term):
        raise ValueError(f"{term!r} looks like a pattern; write plain words, with | for a choice")
    if prod(part.count("|") + 1 for part in term.split()) > _MAX_SPELLINGS:
        raise ValueError(f"{term!r} has more than {_MAX_SPELLINGS} spellings")
    if not all(0 < len(phrase) <= _MAX_WORDS for phrase in spellings(term)):
        raise ValueError(f"{term!r} must have from 1 to {_MAX_WORDS} words")
    return term


type Terms = tuple[Annotated[str, AfterValidator(_plain)], ...]


class Headings(Record):
    findings: Terms = ()
    anatomy: Terms = ()
    conclusion: Terms = ()
    addendum: Terms = ()
    skipped: Terms = ()


class Cues(Record):
    absent_before: Terms = ()
    absent_after: Terms = ()
    uncertain_before: Terms = ()
    guessed_before: Terms = ()
    uncertain_after: Terms = ()
    present_before: Terms = ()
    present_after: Terms = ()
    ignored_before: Terms = ()
    ignored_after: Terms = ()
    qualifiers: Terms = ()
    verbs: Terms = ()
    colons: Terms = ()
    commas: Terms = ()
    ands: Terms = ()
    ors: Terms = ()
    stops: Terms = ()
    neutral: Terms = ()


class WordLists(Record):
    skipped: Terms = ()
    unfinished: Terms = ()
    abbreviations: Terms = ()
    common: Terms = ()
    international: Terms = ()
    foreign: Terms = ()


class Mentions(Record):
    names: Terms = ()
    signs: Terms = ()
    vague: Terms = ()
    hints: Terms = ()
    denied: Terms = ()
    normal: Terms = ()
    unless: Terms = ()
    organs: Terms = ()
    organ_abnormal: Terms = ()
    organ_borderline: Terms = ()
    organ_normal: Terms = ()


class FindingTerms(Mentions):
    parent: Key | None = None


class Group(Mentions):
    """Terms that speak of several findings at once."""

    findings: tuple[Key, ...]


class TermsFile(Record):
    """docs/reports.md says what each list is for."""

    language: str = Field(pattern=r"^[a-z]{2,3}$")
    headings: Headings = Headings()
    cues: Cues = Cues()
    words: WordLists = WordLists()
    findings: dict[Key, FindingTerms] = Field(default_factory=dict)
    groups: tuple[Group, ...] = ()


def read_terms(file: Path) -> TermsFile:
    """Read and check the file. Raises InvalidTerms."""
    try:
        with file.open("rb") as stream:
            content = stream.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InvalidTerms(f"{file}: {error.strerror}") from error
    if len(content) > _MAX_BYTES:
        raise InvalidTerms(f"{file}: it is larger than the limit of {_MAX_BYTES // 1000} KB")
    try:
        stated = tomllib.loads(content.decode(json.detect_encoding(content)))
    except (ValueError, RecursionError) as error:
        raise InvalidTerms(f"{file}: not TOML in UTF-8: {error}") from error
    try:
        return TermsFile.model_validate(stated)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(part for part in fault["loc"] if isinstance(part, str) and part != "[key]")
        reason = {
            "extra_forbidden": "there is no such setting",
            "missing": "it is missing",
            "tuple_type": "write a list, in square brackets",
            "string_pattern_mismatch": "write a code such as 'de'"
            if place == "language"
            else "a key is up to 32 small letters, digits and underscores, starting with a letter",
        }.get(fault["type"], fault["msg"].removeprefix("Value error, "))
        raise InvalidTerms(f"{file}: {place!r}: {reason}") from error
