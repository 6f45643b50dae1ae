"""What a validation found: the schema of report.json. It holds no patient identifier."""

from datetime import datetime
from enum import StrEnum

from pydantic import BaseModel, ConfigDict, computed_field


class CannotValidate(ValueError):
    """The examples or the options leave nothing to measure."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Estimate(Record):
    """A figure and its 95% interval, which is null where resampling cannot give an honest one."""

    value: float
    low: float | None
    high: float | None
    patients: int
    """How many it rests on, of the scarcest kind that it needs."""


class Figures(Record):
    """A figure is null where the images cannot define it, such as AUC with no normal chest."""

    auc: Estimate | None
    sensitivity: Estimate | None
    specificity: Estimate | None
    ppv: Estimate | None
    npv: Estimate | None
    f1: Estimate | None
    balanced_accuracy: Estimate | None
    calibration_error: Estimate | None
    flag_calibration_error: Estimate | None
    covid_sensitivity: Estimate | None
    false_covid_rate: Estimate | None


class Sample(Record):
    images: int
    patients: int
    images_by_label: dict[str, int]
    diseased_patients: int
    normal_patients: int


class Subgroup(Record):
    name: str
    """Empty for the images where it is not recorded."""
    sample: Sample
    figures: Figures


class ReliabilityBin(Record):
    mean_score: float
    diseased_share: float
    images: int


class Performance(Record):
    figures: Figures
    roc: list[tuple[float, float]]
    """False positive rate and sensitivity."""
    reliability: list[ReliabilityBin]
    confusion: list[list[int]]
    """Rows are labels and columns the likeliest class, both in the order of CLASSES."""


class Omission(StrEnum):
    TRAINED_ON = "trained_on"
    DECLINED = "declined"
    UNREADABLE = "unreadable"
    DUPLICATE = "duplicate"
    CONFLICTING_LABELS = "conflicting_labels"


class LeftOut(Record):
    file: str
    label: str
    why: Omission
    detail: str = ""


class Case(Record):
    file: str
    label: str
    scores: dict[str, float]
    flagged: bool
    finding: str


class Miss(Record):
    case: Case
    flag_score: float
    source: str
    picture: str
    """A JPEG in base64, as is `heat`."""
    heat: str


class ShortcutProbe(Record):
    """The same images read with and without their lungs. Chance is an AUC of 0.5."""

    images: int
    intact: Figures
    lungs_hidden: Figures
    example: str
    """One image as the probe showed it: a JPEG in base64."""


class Verdict(StrEnum):
    BETTER = "better"
    NOT_SHOWN_WORSE = "not_shown_worse"
    WORSE = "worse"
    TOO_FEW_CASES = "too_few_cases"


class Comparison(Record):
    """The candidate against the baseline, on identified patients that neither was trained on."""

    baseline_version: str
    verdict: Verdict
    summary: str
    sample: Sample
    images_baseline_trained_on: int
    images_without_patient: int
    images_only_baseline_read: int
    images_only_candidate_read: int
    candidate: Figures
    baseline: Figures
    difference: Figures
    """Candidate less baseline, with paired intervals."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """Enough cases, and not shown to be worse: what promotion asks for."""
        return self.verdict in (Verdict.BETTER, Verdict.NOT_SHOWN_WORSE)


class Validation(Record):
    version: str
    created: datetime
    prevalence: float
    flag_threshold: float
    covid_threshold: float
    resamples: int
    images_given: int
    sample: Sample
    """The images that were scored. With `left_out` they make up `images_given`."""
    images_without_patient: int
    patients_trained_on: int
    cautions: list[str]
    ensemble: Performance
    reported: list[list[int]]
    """Like `confusion`, but the columns are what was reported: no flag, pneumonia, COVID-19."""
    models: dict[str, Performance]
    subgroups: dict[str, list[Subgroup]]
    shortcut: ShortcutProbe | None
    comparison: Comparison | None
    misses: list[Miss]
    left_out: list[LeftOut]
    cases: list[Case]
