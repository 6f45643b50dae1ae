"""Reading every image, on every core, keeping nothing of it but a few numbers."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from joblib import cpu_count

from cxr_models.arrays import Picture
from cxr_models.examples import Example, Loader
from cxr_models.findings import Band, Finding, Threshold, applicable, with_thresholds
from cxr_models.reader import NotAChest, Reader
from cxr_models.reading import Reading
from cxr_models.validation.metrics import Indices, Outcomes
from cxr_models.validation.pictures import hide_lungs
from cxr_models.validation.results import Omission

type Namer = Callable[[Example], str]
type Answers = Sequence[tuple[Example, Reading]]

SUBGROUPS = ("source", "view", "age_group", "sex")
#: What a reader raises over one picture. Anything else, such as a lost server, ends the run.
_PICTURE_FAULTS = (ValueError, FloatingPointError)


class Served:
    """A version at the thresholds that it is measured at."""

    def __init__(self, reader: Reader, thresholds: Mapping[str, Threshold] | None) -> None:
        findings = with_thresholds(reader.version.manifest.findings, thresholds or {})
        self.reader = reader
        self.thresholds = {each.key: each.threshold for each in findings}
        self.findings: dict[str, Finding] = applicable(findings, child=False)

    def read(self, picture: Picture, example: Example, *, check: bool = True) -> Reading:
        """Read as the node would."""
        child = example.age_group == "child"
        return self.reader.read(picture, child=child, thresholds=self.thresholds, check=check)

    def lineage(self, key: str) -> list[str]:
        """A finding's key, then its parent's, and so on up."""
        parent = self.findings[key].parent
        return [key, *(self.lineage(parent) if parent else ())]


@dataclass(frozen=True, slots=True)
class Task:
    example: Example
    probe: bool
    baseline: Served | None


@dataclass(frozen=True, slots=True)
class Scored:
    example: Example
    digest: bytes
    reading: Reading
    lungs_hidden: Reading | None
    baseline: Reading | None


@dataclass(frozen=True, slots=True)
class Omitted:
    example: Example
    why: Omission
    detail: str = ""
    read_by_baseline: bool = False


def read_all(
    tasks: Sequence[Task],
    load: Loader,
    served: Served,
    name_of: Namer,
    progress: Callable[[int, int], None] | None,
) -> tuple[list[Scored], list[Omitted]]:
    """`progress` is called on this thread, and an exception from it abandons the rest."""
    scored, omitted = [], []
    pool = ThreadPoolExecutor(cpu_count() + 1, thread_name_prefix="validate")
    try:
        for done, result in enumerate(pool.map(lambda t: _read(t, load, served), tasks), start=1):
            if isinstance(result, Scored):
                scored.append(result)
            else:
                omitted.append(result)
            if progress:
                progress(done, len(tasks))
    finally:
        pool.shutdown(cancel_futures=True)
    distinct, repeats = _without_repeats(scored, name_of)
    return distinct, omitted + repeats


def counts_for(key: str, example: Example, *readings: Reading) -> bool:
    """An image counts for a finding if it has that label, and the finding was looked for in it."""
    return key in example.labels and all(key in each.assessments for each in readings)


def outcomes_of(key: str, answers: Answers) -> Outcomes:
    """One finding in those of the images that count for it."""
    counted = [
        (e, reading.assessments[key]) for e, reading in answers if counts_for(key, e, reading)
    ]
    return Outcomes(
        patient=patient_numbers(example for example, _ in counted),
        present=np.array([example.labels[key] for example, _ in counted], np.bool_),
        score=np.array([each.score for _, each in counted], np.float64),
        flagged=np.array([each.flagged for _, each in counted], np.bool_),
        high=np.array([each.band is Band.HIGH for _, each in counted], np.bool_),
    )


def paired_outcomes(
    key: str, images: Iterable[tuple[Example, Reading, Reading | None]]
) -> tuple[Outcomes, Outcomes]:
    """Two readings of the images that count for a finding in both."""
    both = [(e, a, b) for e, a, b in images if b and counts_for(key, e, a, b)]
    return outcomes_of(key, [(e, a) for e, a, _ in both]), outcomes_of(
        key, [(e, b) for e, _, b in both]
    )


def patient_numbers(examples: Iterable[Example]) -> Indices:
    """An image with no patient stands as a patient of its own."""
    numbers: dict[str | int, int] = {}
    return np.array(
        [numbers.setdefault(e.patient or at, len(numbers)) for at, e in enumerate(examples)],
        np.intp,
    )


def by_subgroup(answers: Answers, field: str) -> dict[str, Answers]:
    """In order of name, with the unnamed last."""
    groups = defaultdict(list)
    for example, reading in answers:
        groups[getattr(example, field)].append((example, reading))
    return {name: groups[name] for name in sorted(groups, key=lambda n: (not n, n.casefold(), n))}


def _read(task: Task, load: Loader, served: Served) -> Scored | Omitted:
    example = task.example
    try:
        picture = load(example.path)
    except NotAChest as error:
        return Omitted(example, Omission.DECLINED, str(error))
    except Exception as error:  # noqa: BLE001 - decoders raise anything, and one file stops no other
        return Omitted(example, Omission.UNREADABLE, str(error) or type(error).__name__)

    baseline = hidden = None
    if task.baseline:
        with suppress(NotAChest, *_PICTURE_FAULTS):
            baseline = replace(task.baseline.read(picture, example), heat=None)
    try:
        reading = replace(served.read(picture, example), heat=None)
    except (NotAChest, *_PICTURE_FAULTS) as error:
        why = Omission.DECLINED if isinstance(error, NotAChest) else Omission.UNREADABLE
        return Omitted(example, why, str(error), read_by_baseline=baseline is not None)
    with suppress(*_PICTURE_FAULTS):
        if task.probe and (lungs := served.reader.lungs(picture)).any():
            hidden = served.read(hide_lungs(picture, lungs), example, check=False)
            hidden = replace(hidden, heat=None, child=reading.child)
    digest = hashlib.sha256(np.ascontiguousarray(picture).data).digest()
    return Scored(example, digest, reading, hidden, baseline)


def _without_repeats(scored: list[Scored], name_of: Namer) -> tuple[list[Scored], list[Omitted]]:
    """Copies of one image count once with all their labels, or not at all if those disagree."""
    copies: dict[bytes, list[Scored]] = defaultdict(list)
    for image in scored:
        copies[image.digest].append(image)
    distinct, repeats = [], []
    for first, *others in copies.values():
        said = [label for image in (first, *others) for label in image.example.labels.items()]
        labels = dict(said)
        if disputed := sorted({key for key, present in said if labels[key] != present}):
            others.insert(0, first)
            why, detail = Omission.CONFLICTING_LABELS, f"copies differ in {', '.join(disputed)}"
        else:
            distinct.append(replace(first, example=replace(first.example, labels=labels)))
            why, detail = Omission.DUPLICATE, f"the same pixels as {name_of(first.example)}"
        repeats += [Omitted(image.example, why, detail) for image in others]
    return distinct, repeats
