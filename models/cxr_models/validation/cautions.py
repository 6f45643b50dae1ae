"""What a reader of the figures should know before trusting them."""

from collections import Counter
from collections.abc import Iterator

from cxr_models.validation.comparison import FLOORS, MIN_PATIENTS
from cxr_models.validation.results import Figures, Omission, Subgroup, Validation

_UNSCORED_SHARE = 0.05
_SHORTCUT_AUC = 0.6
_SOURCE_ACCURACY = 0.7


def cautions_for(validation: Validation) -> list[str]:
    return [*_about_the_sample(validation), *_about_the_results(validation)]


def _about_the_sample(validation: Validation) -> Iterator[str]:
    sample = validation.sample
    if validation.images_without_patient:
        yield (
            f"No patient ID for {validation.images_without_patient:,} of {sample.images:,} images. "
            "These could not be checked against the training patients, and each counts as a "
            "patient of its own, so the figures may be too good and their intervals too narrow."
        )
    if min(sample.diseased_patients, sample.normal_patients) < MIN_PATIENTS:
        yield (
            f"The set is small: {sample.diseased_patients:,} with pneumonia or COVID-19 and "
            f"{sample.normal_patients:,} without, counting patients. Treat the figures as rough."
        )
    omissions = Counter(image.why for image in validation.left_out)
    unscored = omissions[Omission.DECLINED] + omissions[Omission.UNREADABLE]
    share = unscored / (unscored + sample.images)
    if share > _UNSCORED_SHARE:
        yield (
            f"{share:.0%} of the images were declined or unreadable. They are in no figure, and "
            "in service they would raise no flag."
        )
    guess = _accuracy_of_source(validation.subgroups["source"])
    if guess > _SOURCE_ACCURACY:
        yield (
            f"The source alone tells disease from normal with {guess:.0%} balanced accuracy in "
            "this set, so pooled figures may reward recognising the source. Read them by source."
        )


def _about_the_results(validation: Validation) -> Iterator[str]:
    for name, floor in FLOORS.items():
        estimate = getattr(validation.ensemble.figures, name)
        if estimate and estimate.value < floor:
            yield (
                f"At this threshold, {name} is {estimate.value:.1%}, short of the {floor:.0%} "
                "aimed for."
            )
    hidden = validation.shortcut.lungs_hidden.auc if validation.shortcut else None
    if hidden and hidden.value > _SHORTCUT_AUC and (hidden.low is None or hidden.low > 0.5):
        yield (
            f"With the lungs hidden the AUC is still {hidden.value:.2f}, so something other than "
            "their appearance separates the classes in this set."
        )
    for field, subgroups in validation.subgroups.items():
        for subgroup in subgroups:
            for shortfall in _shortfalls(subgroup, validation.ensemble.figures):
                yield f"For {field.replace('_', ' ')} “{subgroup.name}”, {shortfall}."


def _shortfalls(subgroup: Subgroup, overall: Figures) -> Iterator[str]:
    """Where a subgroup's whole interval lies below the whole set's figure."""
    for name in FLOORS:
        part, whole = getattr(subgroup.figures, name), getattr(overall, name)
        judged = subgroup.name and part and part.patients >= MIN_PATIENTS
        if judged and (part.high or part.value) < whole.value:
            yield f"{name} is {part.value:.0%}, against {whole.value:.0%} overall"


def _accuracy_of_source(sources: list[Subgroup]) -> float:
    """The balanced accuracy of the best rule that looks at nothing but the source."""
    normal = [source.sample.images_by_label["normal"] for source in sources]
    diseased = [source.sample.images - count for source, count in zip(sources, normal, strict=True)]
    normals, others = sum(normal), sum(diseased)
    if not normals or not others:
        return 0.5
    return sum(max(n / normals, d / others) for n, d in zip(normal, diseased, strict=True)) / 2
