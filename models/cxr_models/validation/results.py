"""What a validation found: the schema of report.json. It holds no patient identifier."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict, computed_field

from cxr_models.findings import Band, Finding, Threshold

#: Of those with a finding, and of those without, for its figures to be more than rough.
MIN_PATIENTS = 20


class CannotValidate(ValueError):
    """The examples or the options leave nothing to measure."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Omission(StrEnum):
    """The documented values of `why`."""

    TRAINED_ON = "trained_on"
    DECLINED = "declined"
    UNREADABLE = "unreadable"
    DUPLICATE = "duplicate"
    CONFLICTING_LABELS = "conflicting_labels"


class Conclusion(StrEnum):
    """The documented values of `verdict`."""

    BETTER = "better"
    NOT_SHOWN_WORSE = "not_shown_worse"
    WORSE = "worse"
    TOO_FEW_CASES = "too_few_cases"


class Estimate(Record):
    """A figure and its 95% interval, which is null where resampling cannot give an honest one."""

    value: float
    low: float | None
    high: float | None
    patients: int  #: how many it rests on, of the scarcest kind that it needs


class Figures(Record):
    """Of one finding. A figure is null where the images cannot define it."""

    auc: Estimate | None
    sensitivity: Estimate | None
    specificity: Estimate | None
    ppv: Estimate | None
    npv: Estimate | None
    f1: Estimate | None
    calibration_error: Estimate | None


class Sample(Record):
    images: int
    patients: int


class Counts(Record):
    """The images that count for one finding, by their label."""

    present: Sample
    absent: Sample

    @property
    def enough(self) -> bool:
        return min(self.present.patients, self.absent.patients) >= MIN_PATIENTS


class Subgroup(Record):
    name: str  #: empty for the images where it is not recorded
    counts: Counts
    figures: Figures


class ReliabilityBin(Record):
    mean_score: float
    present_share: float
    images: int


class Performance(Record):
    figures: Figures
    roc: list[tuple[float, float]]  #: false positive rate and sensitivity


class Miss(Record):
    file: str
    present: bool
    score: float
    source: str
    picture: str  #: a JPEG in base64, as is `heat`
    heat: str | None


class ShortcutProbe(Record):
    """The same images read with and without their lungs. Chance is an AUC of 0.5."""

    images: int
    intact: Figures
    lungs_hidden: Figures


class FindingResults(Record):
    finding: Finding
    counts: Counts
    cautions: list[str] = []
    ensemble: Performance
    high_band: Figures  #: as if only the high band were flagged
    bands: dict[Band, Counts]
    reliability: list[ReliabilityBin]
    networks: dict[str, Performance]
    subgroups: dict[str, list[Subgroup]]
    shortcut: ShortcutProbe | None
    misses: list[Miss]


class ClassFigures(Record):
    """Of the likeliest of the three classes."""

    balanced_accuracy: Estimate | None
    calibration_error: Estimate | None


class ClassResults(Record):
    ensemble: ClassFigures
    networks: dict[str, ClassFigures]
    subgroups: dict[str, dict[str, ClassFigures]]


class LeftOut(Record):
    file: str
    labels: dict[str, bool]
    why: Omission
    detail: str = ""


class ScoredImage(Record):
    """With the fields of `analyse --json`."""

    file: str
    labels: dict[str, bool]
    flagged: bool
    finding: str
    findings: dict[str, dict[str, bool | float | str]]
    scores: dict[str, float]


class FindingComparison(Record):
    finding: Finding
    counts: Counts
    changed: bool  #: whether the two versions read any image differently
    candidate: Figures
    baseline: Figures
    difference: Figures  #: candidate less baseline, with paired intervals


class Comparison(Record):
    """The candidate against the baseline, on identified patients that neither was trained on."""

    baseline_version: str
    baseline_thresholds: dict[str, Threshold]
    verdict: Conclusion
    summary: str
    sample: Sample
    images_baseline_trained_on: int
    images_without_patient: int
    images_only_baseline_read: int
    images_only_candidate_read: int
    findings: dict[str, FindingComparison]  #: those that both look for
    balanced_accuracy_difference: Estimate | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """Enough cases, and not shown to be worse: what promotion asks for."""
        return self.verdict in (Conclusion.BETTER, Conclusion.NOT_SHOWN_WORSE)


class Validation(Record):
    format: Literal[2] = 2
    version: str
    created: datetime
    prevalence: float
    thresholds: dict[str, Threshold]  #: those that it was measured at
    resamples: int
    images_given: int
    sample: Sample  #: the images that were scored; with `left_out` they make up `images_given`
    images_without_patient: int
    patients_trained_on: int
    cautions: list[str]  #: about the whole set; each finding has its own as well
    findings: dict[str, FindingResults]
    not_validated: list[Finding]  #: looked for, but with no label that counts
    classes: ClassResults | None
    probe_example: str | None  #: one image as the shortcut probe showed it: a JPEG in base64
    comparison: Comparison | None
    left_out: list[LeftOut]
    cases: list[ScoredImage]
