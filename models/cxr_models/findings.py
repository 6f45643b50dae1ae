"""What a version looks for, and how a score becomes a flag."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

type Share = Annotated[float, Field(ge=0, le=1)]
#: Short, since it becomes part of file names, URLs and DICOM codes.
type Key = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,31}$")]
#: ASCII, since a result inherits the character set of its source. DICOM splits at a backslash.
type Words = Annotated[str, Field(pattern=r"^[!-\[\]-~][ -\[\]-~]*$", max_length=40)]


class Record(BaseModel):
    """A frozen value that is stored as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Band(StrEnum):
    LOW = "low"  #: not flagged
    BORDERLINE = "borderline"
    HIGH = "high"


class Presence(StrEnum):
    """What a label says of one finding."""

    PRESENT = "present"
    ABSENT = "absent"
    UNCERTAIN = "uncertain"


def with_implied(
    labels: Mapping[str, Presence], findings: Sequence[Finding]
) -> dict[str, Presence]:
    """A present kind makes its parent present, and an absent parent makes its kinds absent.

    Raises ValueError if the labels say both. Parents must come first, as in a manifest.
    """
    whole = dict(labels)
    kinds = [(each.key, each.parent) for each in findings if each.parent]
    for kind, parent in reversed(kinds):
        if whole.get(kind) == Presence.PRESENT:
            if whole.get(parent) == Presence.ABSENT:
                raise ValueError(f"{kind} is present, so {parent} cannot be absent")
            whole[parent] = Presence.PRESENT
    for kind, parent in kinds:
        if whole.get(parent) == Presence.ABSENT:
            whole[kind] = Presence.ABSENT
    return whole


class Threshold(Record):
    """What a site may change about a finding."""

    flag: Share  #: the least score that is flagged; 1 flags nothing
    high: Share  #: the least score of the high band, which never starts below `flag`
    enabled: bool = True

    @classmethod
    def at(cls, flag: float) -> Self:
        """For a finding with no measured high band, which then starts halfway to 1."""
        return cls(flag=flag, high=round((1 + flag) / 2, 4))

    def band(self, score: float) -> Band:
        """The band that a score lies in."""
        if score < self.flag or self.flag == 1:
            return Band.LOW
        return Band.HIGH if score >= self.high else Band.BORDERLINE


class Finding(Record):
    """Something that a version looks for."""

    key: Key
    title: Words
    snomed: str = Field(pattern=r"^[0-9]{6,18}$")
    snomed_term: Words  #: the meaning of that code
    phrase: Words  #: what a result's headline says was found
    threshold: Threshold
    urgency: int = Field(1, ge=0, le=9)  #: 0 is reported without raising priority; 9 is the most
    parent: Key | None = None  #: it is a kind of that finding, and is flagged only with it
    adults_only: bool = False

    @model_validator(mode="before")
    @classmethod
    def _named_by_title(cls, fields: object) -> object:
        if isinstance(fields, dict) and "title" in fields:
            return {"snomed_term": fields["title"], "phrase": fields["title"]} | fields
        return fields


@dataclass(frozen=True, slots=True)
class Assessment:
    """One finding in one image."""

    finding: Finding
    score: float
    band: Band

    @property
    def flagged(self) -> bool:
        return self.band is not Band.LOW


def with_thresholds(
    findings: Iterable[Finding], thresholds: Mapping[str, Threshold]
) -> tuple[Finding, ...]:
    """The findings as a site has set them. Any that it has not set keep their own threshold."""
    return tuple(
        each.model_copy(update={"threshold": thresholds.get(each.key, each.threshold)})
        for each in findings
    )


def applicable(findings: Iterable[Finding], child: bool) -> dict[str, Finding]:
    """Those that are looked for in a patient. Parents must come first, as in a manifest."""
    chosen: dict[str, Finding] = {}
    for finding in findings:
        wanted = finding.threshold.enabled and not (child and finding.adults_only)
        if wanted and finding.parent in (None, *chosen):
            chosen[finding.key] = finding
    return chosen


def assess(
    findings: Iterable[Finding], scores: Mapping[str, float], child: bool
) -> dict[str, Assessment]:
    """Put each applicable finding that has a score in its band."""
    assessments: dict[str, Assessment] = {}
    for key, finding in applicable((f for f in findings if f.key in scores), child).items():
        ruled_out = finding.parent and not assessments[finding.parent].flagged
        band = Band.LOW if ruled_out else finding.threshold.band(scores[key])
        assessments[key] = Assessment(finding, scores[key], band)
    return assessments
