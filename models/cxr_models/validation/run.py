"""One validation, from labelled examples to its results."""

import os
import random
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from cxr_models.examples import Example, Loader, keys_of
from cxr_models.findings import Threshold
from cxr_models.reader import Reader
from cxr_models.validation import bootstrap
from cxr_models.validation.cautions import about_the_set
from cxr_models.validation.comparison import compare
from cxr_models.validation.metrics import sample_of
from cxr_models.validation.misses import worst_misses
from cxr_models.validation.performance import results_for
from cxr_models.validation.pictures import hide_lungs, thumbnail
from cxr_models.validation.readings import (
    Namer,
    Omitted,
    Scored,
    Served,
    Task,
    counts_for,
    patient_numbers,
    read_all,
)
from cxr_models.validation.results import CannotValidate, LeftOut, Omission, ScoredImage, Validation
from cxr_models.validation.three_classes import class_results

#: The probe reads an image a second time, so it takes a tenth of each group, within these bounds.
_FEWEST_PROBED, _MOST_PROBED = 50, 300


def validate(
    examples: Sequence[Example],
    load: Loader,
    reader: Reader,
    *,
    thresholds: Mapping[str, Threshold] | None = None,
    baseline: Reader | None = None,
    baseline_thresholds: Mapping[str, Threshold] | None = None,
    prevalence: float,
    names: Mapping[Path, str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Validation:
    """Measure `reader`'s version on patients that it never saw, and compare it with `baseline`'s.

    A finding that is not in a reader's thresholds keeps its version's own.
    `load` is called from several threads. `progress` receives the images done and the total.
    The results call an image by its file, unless it is in `names`.
    """
    if not 0 < prevalence < 1:
        raise CannotValidate(
            f"the prevalence must be between 0 and 1, as in 0.05, not {prevalence}"
        )
    served = Served(reader, thresholds)
    former = Served(baseline, baseline_thresholds) if baseline else None
    keys = {example: keys_of(example) for example in examples}
    seen = _seen(keys, reader)
    unseen = [example for example in examples if example not in seen]
    seen_by_baseline = _patients(_seen(keys, baseline)) if baseline else set()
    comparable = _patients(unseen) - seen_by_baseline
    if not examples:
        raise CannotValidate("there are no labelled images")
    if not any(key in example.labels for example in examples for key in served.findings):
        raise CannotValidate(
            f"no image has a label for a finding that version {reader.version.id} looks for: "
            f"{', '.join(served.findings) or 'all are switched off'}"
        )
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

    probed, name_of = _sample_for_probe(unseen, served.findings), _namer(examples, names or {})
    tasks = [Task(e, e in probed, former if e.patient in comparable else None) for e in unseen]
    scored, omitted = read_all(tasks, load, served, name_of, progress)
    if not scored:
        [(reason, _)] = Counter(image.detail for image in omitted).most_common(1)
        raise CannotValidate(f"no image could be scored; the commonest reason is: {reason}")
    omitted += [Omitted(e, Omission.TRAINED_ON) for e in examples if e in seen]

    findings = {}
    for key, finding in served.findings.items():
        if counted := [image for image in scored if counts_for(key, image.example, image.reading)]:
            misses = worst_misses(key, counted, load, served, name_of)
            findings[key] = results_for(finding, counted, misses, prevalence)
    return Validation(
        version=reader.version.id,
        created=datetime.now(UTC),
        prevalence=prevalence,
        thresholds=served.thresholds,
        resamples=bootstrap.RESAMPLES,
        images_given=len(examples),
        sample=sample_of(patient_numbers(image.example for image in scored)),
        images_without_patient=sum(not image.example.patient for image in scored),
        patients_trained_on=len({e.patient or e.path for e in seen}),
        cautions=list(about_the_set(scored, omitted)),
        findings=findings,
        not_validated=[each for key, each in served.findings.items() if key not in findings],
        classes=class_results([(image.example, image.reading) for image in scored]),
        probe_example=_probe_example(scored, load, reader),
        comparison=compare(scored, omitted, served, former, seen_by_baseline, prevalence)
        if former
        else None,
        left_out=[
            LeftOut(
                file=name_of(image.example),
                labels=image.example.labels,
                why=image.why,
                detail=_printable(image.detail),
            )
            for image in omitted
        ],
        cases=[
            ScoredImage(file=name_of(s.example), labels=s.example.labels, **s.reading.as_json())
            for s in scored
        ],
    )


def _seen(keys: Mapping[Example, set[str]], reader: Reader) -> set[Example]:
    trained_on = set(reader.version.manifest.seen_patients)
    recognised = {example for example, own in keys.items() if own & trained_on}
    patients = _patients(recognised)
    return recognised | {example for example in keys if example.patient in patients}


def _patients(examples: Iterable[Example]) -> set[str]:
    return {example.patient for example in examples} - {""}


def _sample_for_probe(examples: Sequence[Example], keys: Iterable[str]) -> set[Example]:
    """Some of those with each finding, and some of those with none."""
    groups = [[example for example in examples if example.labels.get(key)] for key in keys]
    ill = set[Example]().union(*groups)
    chosen: set[Example] = set()
    for group in (*groups, [example for example in examples if example not in ill]):
        count = min(len(group), max(_FEWEST_PROBED, len(group) // 10), _MOST_PROBED)
        chosen.update(random.Random(bootstrap.SEED).sample(group, count))
    return chosen


def _probe_example(scored: list[Scored], load: Loader, reader: Reader) -> str | None:
    if probed := next((image for image in scored if image.lungs_hidden), None):
        picture = load(probed.example.path)
        return thumbnail(hide_lungs(picture, reader.lungs(picture)))
    return None


def _namer(examples: Sequence[Example], names: Mapping[Path, str]) -> Namer:
    root = os.path.commonpath([example.path.absolute().parent for example in examples])
    return lambda e: names.get(e.path) or _printable(str(e.path.absolute().relative_to(root)))


def _printable(text: str) -> str:
    """A file name need not be valid Unicode, and JSON must be."""
    return text.encode(errors="replace").decode()
