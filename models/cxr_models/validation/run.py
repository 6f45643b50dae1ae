"""One validation, from labelled examples to its results."""

import os
import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from cxr_models.classes import CLASSES
from cxr_models.examples import Example, Loader, keys_of
from cxr_models.reader import Reader
from cxr_models.validation import bootstrap
from cxr_models.validation.cautions import cautions_for
from cxr_models.validation.comparison import compare
from cxr_models.validation.performance import confusion, performance_of, sample_of, subgroups_of
from cxr_models.validation.pictures import hide_lungs, thumbnail
from cxr_models.validation.readings import (
    Namer,
    Omitted,
    Scored,
    Task,
    is_child,
    outcomes_of,
    read_all,
)
from cxr_models.validation.results import (
    CannotValidate,
    Case,
    LeftOut,
    Miss,
    Omission,
    ShortcutProbe,
    Validation,
)

_SUBGROUPS = ("source", "view", "age_group", "sex")
_MISSES_OF_A_KIND = 6
#: The probe reads an image a second time, so it takes a tenth of each class, within these bounds.
_FEWEST_PROBED, _MOST_PROBED = 50, 300


def validate(
    examples: Sequence[Example],
    load: Loader,
    reader: Reader,
    *,
    baseline: Reader | None = None,
    prevalence: float,
    names: Mapping[Path, str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Validation:
    """Measure `reader`'s version, at its own thresholds, on patients that it never saw.

    `load` is called from several threads. `progress` receives the images done and the total.
    The results call an image by its file, unless it is in `names`.
    """
    if not 0 < prevalence < 1:
        raise CannotValidate(
            f"the prevalence must be between 0 and 1, as in 0.05, not {prevalence}"
        )
    keys = {example: keys_of(example) for example in examples}
    seen = _seen(keys, reader)
    unseen = [example for example in examples if example not in seen]
    seen_by_baseline = _patients(_seen(keys, baseline)) if baseline else set()
    comparable = _patients(unseen) - seen_by_baseline
    if not examples:
        raise CannotValidate("there are no labelled images")
    if not unseen:
        raise CannotValidate(
            f"version {reader.version.id} was trained on every one of these patients; "
            "validate it on patients that it never saw"
        )
    if baseline and not comparable:
        raise CannotValidate(
            "no image is left for the comparison: each has no patient ID, or is of a patient "
            "that one of the two versions was trained on"
        )

    probed, name_of = _sample_for_probe(unseen), _namer(examples, names or {})
    tasks = [Task(e, e in probed, baseline if e.patient in comparable else None) for e in unseen]
    scored, omitted = read_all(tasks, load, reader, name_of, progress)
    if not scored:
        [(reason, _)] = Counter(image.detail for image in omitted).most_common(1)
        raise CannotValidate(f"no image could be scored; the commonest reason is: {reason}")
    omitted += [Omitted(e, Omission.TRAINED_ON) for e in examples if e in seen]

    outcomes = outcomes_of([(image.example, image.ensemble) for image in scored])
    manifest = reader.version.manifest
    validation = Validation(
        version=reader.version.id,
        created=datetime.now(UTC),
        prevalence=prevalence,
        flag_threshold=manifest.thresholds.flag,
        covid_threshold=manifest.thresholds.covid19,
        resamples=bootstrap.RESAMPLES,
        images_given=len(examples),
        sample=sample_of(outcomes),
        images_without_patient=sum(not image.example.patient for image in scored),
        patients_trained_on=len({e.patient or e.path for e in seen}),
        cautions=[],
        ensemble=performance_of(outcomes, prevalence),
        reported=confusion(outcomes.label, outcomes.reported),
        models={
            name: performance_of(
                outcomes_of([(image.example, image.models[name]) for image in scored]), prevalence
            )
            for name in scored[0].models
        },
        subgroups={
            field: subgroups_of(outcomes, [getattr(s.example, field) for s in scored], prevalence)
            for field in _SUBGROUPS
        },
        shortcut=_shortcut(scored, load, reader, prevalence),
        comparison=compare(scored, omitted, baseline.version.id, seen_by_baseline, prevalence)
        if baseline
        else None,
        misses=[_miss(image, name_of, load, reader) for image in _worst_misses(scored)],
        left_out=[
            LeftOut(
                file=name_of(image.example),
                label=image.example.label,
                why=image.why,
                detail=_printable(image.detail),
            )
            for image in omitted
        ],
        cases=[_case(image, name_of) for image in scored],
    )
    return validation.model_copy(update={"cautions": cautions_for(validation)})


def _seen(keys: Mapping[Example, set[str]], reader: Reader) -> set[Example]:
    trained_on = set(reader.version.manifest.seen_patients)
    recognised = {example for example, own in keys.items() if own & trained_on}
    patients = _patients(recognised)
    return recognised | {example for example in keys if example.patient in patients}


def _patients(examples: Iterable[Example]) -> set[str]:
    return {example.patient for example in examples} - {""}


def _sample_for_probe(examples: Sequence[Example]) -> set[Example]:
    chosen: set[Example] = set()
    for label in CLASSES:
        labelled = [example for example in examples if example.label == label]
        count = min(len(labelled), max(_FEWEST_PROBED, len(labelled) // 10), _MOST_PROBED)
        chosen.update(random.Random(bootstrap.SEED).sample(labelled, count))
    return chosen


def _shortcut(
    scored: list[Scored], load: Loader, reader: Reader, prevalence: float
) -> ShortcutProbe | None:
    hidden = [(image.example, image.lungs_hidden) for image in scored if image.lungs_hidden]
    intact = [(image.example, image.ensemble) for image in scored if image.lungs_hidden]
    if not hidden:
        return None
    picture = load(hidden[0][0].path)
    return ShortcutProbe(
        images=len(hidden),
        intact=bootstrap.estimate(outcomes_of(intact), prevalence),
        lungs_hidden=bootstrap.estimate(outcomes_of(hidden), prevalence),
        example=thumbnail(hide_lungs(picture, reader.lungs(picture))),
    )


def _worst_misses(scored: list[Scored]) -> list[Scored]:
    misses: list[Scored] = []
    for flagged in (False, True):
        wrong = [
            s for s in scored if s.ensemble.flagged == flagged == (s.example.label == "normal")
        ]
        worst: dict[str | bytes, Scored] = {}
        for image in sorted(wrong, key=lambda image: image.ensemble.flag_score, reverse=flagged):
            worst.setdefault(image.example.patient or image.digest, image)
        misses += list(worst.values())[:_MISSES_OF_A_KIND]
    return misses


def _miss(image: Scored, name_of: Namer, load: Loader, reader: Reader) -> Miss:
    # Read again, since keeping every picture until the worst are known would not fit in memory.
    picture = load(image.example.path)
    return Miss(
        case=_case(image, name_of),
        flag_score=image.ensemble.flag_score,
        source=image.example.source,
        picture=thumbnail(picture),
        heat=thumbnail(picture, reader.read(picture, child=is_child(image.example)).heat),
    )


def _case(image: Scored, name_of: Namer) -> Case:
    return Case(
        file=name_of(image.example),
        label=image.example.label,
        scores=dict(image.ensemble.scores),
        flagged=image.ensemble.flagged,
        finding=image.ensemble.finding,
    )


def _namer(examples: Sequence[Example], names: Mapping[Path, str]) -> Namer:
    root = os.path.commonpath([example.path.absolute().parent for example in examples])
    return lambda e: names.get(e.path) or _printable(str(e.path.absolute().relative_to(root)))


def _printable(text: str) -> str:
    """A file name need not be valid Unicode, and JSON must be."""
    return text.encode(errors="replace").decode()
