"""The TOML file that describes a site's own network."""

import json
import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictInt,
    ValidationError,
    field_validator,
    model_validator,
)

from cxr_models.findings import Finding, Key, Record, Share, Threshold, Words
from cxr_models.version import InvalidVersion
from cxr_models.version.manifest import CHEST_CHECK, NETWORK_TITLES

_MAX_MEGABYTES = 1
_PLAIN_MARKS = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014", "-") | {"\u2019": "'", "ß": "ss"}
)
#: In place of the patterns that pydantic would quote.
_FORMS = {
    "name": "up to 32 small letters, digits and underscores, starting with a letter",
    "title": "letters that have an ASCII form, and no backslash, since it goes into DICOM and HL7",
    "snomed": "a SNOMED CT code of 6 to 18 digits",
}
_FORMS["key"] = _FORMS["name"]


def _unaccented(title: object) -> object:
    if not isinstance(title, str):
        return title
    letters = unicodedata.normalize("NFKD", title.strip()).translate(_PLAIN_MARKS)
    return re.sub("[\u0300-\u036f]", "", letters)


def _not_one_of(*taken: str) -> AfterValidator:
    def check(name: str) -> str:
        if name in taken:
            raise ValueError(f"{name!r} is reserved; choose another")
        return name

    return AfterValidator(check)


class OwnFinding(Record):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    key: Annotated[Key, _not_one_of("none")]
    title: Annotated[Words, BeforeValidator(_unaccented)]
    snomed: str = Field(pattern=r"^[0-9]{6,18}$")
    index: StrictInt = Field(ge=0)
    threshold: Share
    high: Share | None = None
    urgency: int | None = Field(None, ge=0, le=9)
    adults_only: bool | None = None

    @model_validator(mode="after")
    def _has_bands_in_order(self) -> Self:
        if self.high is not None and self.high < self.threshold:
            raise ValueError("high must not be below threshold")
        return self

    def in_place_of(self, old: Finding | None) -> Finding:
        """As a manifest declares it. What the file leaves unsaid stays as it was in `old`."""
        threshold = Threshold.at(self.threshold)
        if self.high is not None:
            threshold = Threshold(flag=self.threshold, high=self.high)
        kept = old.model_dump(include={"parent", "urgency", "adults_only"}) if old else {}
        stated = self.model_dump(exclude={"index", "high"}, exclude_none=True)
        return Finding.model_validate(kept | stated | {"threshold": threshold})


class Description(Record):
    name: Annotated[Key, _not_one_of(*NETWORK_TITLES, CHEST_CHECK)]
    file: str
    size: int = Field(ge=8, le=2048)
    channels: int = Field(ge=1, le=4)
    mean: tuple[float, ...] = (0,)
    std: tuple[Annotated[float, Field(gt=0)], ...] = (1,)
    activation: Literal["sigmoid", "softmax", "none"]
    heat: str | None = None
    findings: list[OwnFinding] = Field(min_length=1)

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        return value if isinstance(value, list) else [value]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not {len(self.mean), len(self.std)} <= {1, self.channels}:
            raise ValueError("mean and std must each be one number, or one for each channel")
        keys = [finding.key for finding in self.findings]
        if twice := next((key for key in keys if keys.count(key) > 1), None):
            raise ValueError(f"two findings have the key {twice!r}")
        return self


def read_description(file: Path) -> Description:
    """Read and check the file. Raises InvalidVersion."""
    content = read_limited(file, _MAX_MEGABYTES)
    try:
        stated = tomllib.loads(content.decode(json.detect_encoding(content)))
    except ValueError as error:
        raise InvalidVersion(f"{file}: not TOML in UTF-8: {error}") from error
    try:
        return Description.model_validate(stated)
    except ValidationError as error:
        raise InvalidVersion(f"{file}: {_explained(error)}") from error


def read_limited(file: Path, megabytes: int) -> bytes:
    """The content of a plain file that is no larger than this. Raises InvalidVersion."""
    try:
        if not file.is_file():
            raise InvalidVersion(f"{file}: there is no such file")
        if file.stat().st_size > megabytes * 10**6:
            raise InvalidVersion(f"{file}: it is larger than the limit of {megabytes} MB")
        return file.read_bytes()
    except OSError as error:
        raise InvalidVersion(f"{file}: {error.strerror}") from error


def _explained(error: ValidationError) -> str:
    # A misspelt key is also a missing one, and its spelling is the better clue.
    fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    place = " ".join(f"#{part + 1}" if isinstance(part, int) else part for part in fault["loc"])
    match fault["type"]:
        case "extra_forbidden":
            return f"{place!r} is not a known setting"
        case "missing":
            return f"{place} is missing"
        case "string_pattern_mismatch":
            return f"{place}: write {_FORMS[str(fault['loc'][-1])]}"
    return ": ".join(filter(None, (place, fault["msg"].removeprefix("Value error, "))))
