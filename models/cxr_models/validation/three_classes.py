"""The documented figures of the likeliest class, which belong to no one finding."""

import numpy as np

from cxr_models.classes import CLASSES, class_of, class_scores
from cxr_models.reading import Reading
from cxr_models.validation.bootstrap import Draws, interval, resample
from cxr_models.validation.metrics import Values, calibration_error, sample_of, share
from cxr_models.validation.readings import SUBGROUPS, Answers, Scored, by_subgroup, patient_numbers
from cxr_models.validation.results import ClassFigures, ClassResults, Estimate


def class_results(answers: Answers) -> ClassResults | None:
    """None unless some image has both a class and scores for the classes."""
    if not (answers := [(e, r) for e, r in answers if class_of(e.labels) and _has_classes(r)]):
        return None
    networks = [name for name, own in answers[0][1].network_scores.items() if class_scores(own)]
    return ClassResults(
        ensemble=_figures(answers),
        networks={name: _figures(answers, name) for name in networks},
        subgroups={
            field: {name: _figures(part) for name, part in by_subgroup(answers, field).items()}
            for field in SUBGROUPS
        },
    )


def balanced_accuracy_difference(scored: list[Scored]) -> Estimate | None:
    """The candidate's less the baseline's."""
    both = [
        ((s.example, s.reading), (s.example, s.baseline))
        for s in scored
        if s.baseline
        and class_of(s.example.labels)
        and all(map(_has_classes, (s.reading, s.baseline)))
    ]
    if not both:
        return None
    (first, patients), (second, _) = map(_draws, zip(*both, strict=True))
    name = "balanced_accuracy"
    return interval(first[name] - second[name], patients[name], even_if_flat=True)


def _has_classes(reading: Reading) -> bool:
    return bool(class_scores({key: each.score for key, each in reading.assessments.items()}))


def _figures(answers: Answers, network: str | None = None) -> ClassFigures:
    draws, patients = _draws(answers, network)
    return ClassFigures(**{name: interval(draws[name], patients[name]) for name in draws})


def _draws(answers: Answers, network: str | None = None) -> tuple[Draws, dict[str, int]]:
    """With the number of patients that each figure rests on."""
    patient = patient_numbers(example for example, _ in answers)
    label = np.array([class_of(example.labels) for example, _ in answers])
    shares = [class_scores(r.network_scores[network] if network else r.scores) for _, r in answers]
    scores = np.array([[each[name] for name in CLASSES] for each in shares])
    right = np.array(CLASSES)[scores.argmax(axis=1)] == label
    classes = [label == name for name in np.unique(label)]

    def measure(weights: Values) -> Draws:
        recall = np.mean([share(weights, right, among) for among in classes], axis=0)
        return {
            "balanced_accuracy": recall if len(classes) > 1 else np.full_like(recall, np.nan),
            "calibration_error": calibration_error(weights, scores.max(axis=1), right),
        }

    return resample(patient, measure), {
        "balanced_accuracy": min(sample_of(patient[among]).patients for among in classes),
        "calibration_error": sample_of(patient).patients,
    }
