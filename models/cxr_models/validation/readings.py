"""Reading every image, on every core, keeping nothing of it but a few numbers."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from joblib import cpu_count

from cxr_models.classes import CLASSES, Picture
from cxr_models.examples import Example, Loader
from cxr_models.reader import NotAChest, Reader, Reading
from cxr_models.scoring import Finding, decide
from cxr_models.validation.metrics import Outcomes
from cxr_models.validation.pictures import hide_lungs
from cxr_models.validation.results import Omission

type Namer = Callable[[Example], str]
#: What a reader raises over one picture. Anything else, such as a lost server, ends the run.
_PICTURE_FAULTS = (ValueError, FloatingPointError)


@dataclass(frozen=True, slots=True)
class Task:
    example: Example
    probe: bool
    baseline: Reader | None


@dataclass(frozen=True, slots=True)
class Answer:
    scores: Mapping[str, float]
    finding: Finding

    @property
    def flagged(self) -> bool:
        return self.finding != "none"

    @property
    def flag_score(self) -> float:
        return self.scores["pneumonia"] + self.scores["covid19"]


@dataclass(frozen=True, slots=True)
class Scored:
    example: Example
    digest: bytes
    ensemble: Answer
    models: Mapping[str, Answer]
    lungs_hidden: Answer | None
    baseline: Answer | None


@dataclass(frozen=True, slots=True)
class Omitted:
    example: Example
    why: Omission
    detail: str = ""
    read_by_baseline: bool = False


def read_all(
    tasks: Sequence[Task],
    load: Loader,
    reader: Reader,
    name_of: Namer,
    progress: Callable[[int, int], None] | None,
) -> tuple[list[Scored], list[Omitted]]:
    """`progress` is called on this thread, and an exception from it abandons the rest."""
    scored, omitted = [], []
    pool = ThreadPoolExecutor(cpu_count() + 1, thread_name_prefix="validate")
    try:
        for done, result in enumerate(pool.map(lambda t: _read(t, load, reader), tasks), start=1):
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


def outcomes_of(answered: Sequence[tuple[Example, Answer]]) -> Outcomes:
    """An image with no patient stands as a patient of its own."""
    numbers: dict[str | int, int] = {}
    patients = [
        numbers.setdefault(example.patient or at, len(numbers))
        for at, (example, _) in enumerate(answered)
    ]
    scores = [[answer.scores[name] for name in CLASSES] for _, answer in answered]
    return Outcomes(
        patient=np.array(patients, np.intp),
        label=np.array([CLASSES.index(example.label) for example, _ in answered], np.intp),
        scores=np.array(scores, np.float64).reshape(-1, len(CLASSES)),
        flagged=np.array([answer.flagged for _, answer in answered], np.bool_),
        named_covid=np.array([answer.finding == "covid19" for _, answer in answered], np.bool_),
    )


def is_child(example: Example) -> bool:
    return example.age_group == "child"


def _read(task: Task, load: Loader, reader: Reader) -> Scored | Omitted:
    example, child = task.example, is_child(task.example)
    try:
        picture = load(example.path)
    except NotAChest as error:
        return Omitted(example, Omission.DECLINED, str(error))
    except Exception as error:  # noqa: BLE001 - decoders raise anything, and one file stops no other
        return Omitted(example, Omission.UNREADABLE, str(error) or type(error).__name__)

    baseline = None
    if task.baseline:
        with suppress(NotAChest, *_PICTURE_FAULTS):
            baseline = _answer(task.baseline.read(picture, child=child))
    try:
        reading = reader.read(picture, child=child)
    except (NotAChest, *_PICTURE_FAULTS) as error:
        why = Omission.DECLINED if isinstance(error, NotAChest) else Omission.UNREADABLE
        return Omitted(example, why, str(error), read_by_baseline=baseline is not None)
    return Scored(
        example,
        digest=hashlib.sha256(np.ascontiguousarray(picture).data).digest(),
        ensemble=_answer(reading),
        models={
            name: Answer(scores, decide(scores, reading.thresholds, reading.child))
            for name, scores in reading.models.items()
        },
        lungs_hidden=_probe(picture, reader, child) if task.probe else None,
        baseline=baseline,
    )


def _probe(picture: Picture, reader: Reader, child: bool) -> Answer | None:
    with suppress(*_PICTURE_FAULTS):
        lungs = reader.lungs(picture)
        if lungs.any():
            return _answer(reader.read(hide_lungs(picture, lungs), child=child, check=False))
    return None


def _answer(reading: Reading) -> Answer:
    return Answer(reading.scores, reading.finding)


def _without_repeats(scored: list[Scored], name_of: Namer) -> tuple[list[Scored], list[Omitted]]:
    """Copies of one image count once, or not at all if their labels disagree."""
    copies: dict[bytes, list[Scored]] = defaultdict(list)
    for image in scored:
        copies[image.digest].append(image)
    distinct, repeats = [], []
    for first, *others in copies.values():
        labels = sorted({image.example.label for image in (first, *others)})
        if len(labels) == 1:
            distinct.append(first)
            why, detail = Omission.DUPLICATE, f"the same pixels as {name_of(first.example)}"
        else:
            others.insert(0, first)
            why, detail = Omission.CONFLICTING_LABELS, f"labelled {' and '.join(labels)}"
        repeats += [Omitted(image.example, why, detail) for image in others]
    return distinct, repeats
