"""What a reader of the figures should know before trusting them."""

from collections.abc import Iterator

from cxr_models.validation.comparison import FLOORS
from cxr_models.validation.readings import Omitted, Scored
from cxr_models.validation.results import MIN_PATIENTS, Figures, FindingResults, Omission, Subgroup

_UNSCORED_SHARE = 0.05
_SHORTCUT_AUC = 0.6
_SOURCE_ACCURACY = 0.7


def about_the_set(scored: list[Scored], omitted: list[Omitted]) -> Iterator[str]:
    """What bears on every finding."""
    if unidentified := sum(not image.example.patient for image in scored):
        yield (
            f"No patient ID for {unidentified:,} of {len(scored):,} images. "
            "These could not be checked against the training patients, and each counts as a "
            "patient of its own, so the figures may be too good and their intervals too narrow."
        )
    unscored = sum(image.why in (Omission.DECLINED, Omission.UNREADABLE) for image in omitted)
    if (share := unscored / (unscored + len(scored))) > _UNSCORED_SHARE:
        yield (
            f"{share:.0%} of the images were declined or unreadable. They are in no figure, and "
            "in service they would raise no flag."
        )


def about_a_finding(results: FindingResults) -> Iterator[str]:
    """What bears on one."""
    counts, figures = results.counts, results.ensemble.figures
    if not counts.enough:
        yield (
            f"The set is small: {counts.present.patients:,} with this finding and "
            f"{counts.absent.patients:,} without, counting patients. Treat the figures as rough."
        )
    if (guess := _accuracy_of_source(results)) > _SOURCE_ACCURACY:
        yield (
            f"The source alone predicts the label with {guess:.0%} balanced accuracy in this set, "
            "so pooled figures may reward recognising the source. Read them by source."
        )
    for name, floor in FLOORS.items():
        estimate = getattr(figures, name)
        if estimate and estimate.value < floor and not results.finding.parent:
            yield (
                f"At this threshold, {name} is {estimate.value:.1%}, short of the {floor:.0%} "
                "aimed for."
            )
    hidden = results.shortcut.lungs_hidden.auc if results.shortcut else None
    if hidden and hidden.value > _SHORTCUT_AUC and (hidden.low is None or hidden.low > 0.5):
        yield (
            f"With the lungs hidden the AUC is still {hidden.value:.2f}, so something other than "
            "their appearance predicts the label in this set."
        )
    for field, subgroups in results.subgroups.items():
        for subgroup in subgroups:
            for shortfall in _shortfalls(subgroup, figures):
                yield f"For {field.replace('_', ' ')} “{subgroup.name}”, {shortfall}."


def _shortfalls(subgroup: Subgroup, overall: Figures) -> Iterator[str]:
    """Where a subgroup's whole interval lies below the whole set's figure."""
    for name in FLOORS:
        part, whole = getattr(subgroup.figures, name), getattr(overall, name)
        judged = subgroup.name and part and part.patients >= MIN_PATIENTS
        if judged and (part.high or part.value) < whole.value:
            yield f"{name} is {part.value:.0%}, against {whole.value:.0%} overall"


def _accuracy_of_source(results: FindingResults) -> float:
    """The balanced accuracy of the best rule that looks at nothing but the source."""
    present, absent = results.counts.present.images, results.counts.absent.images
    if not present or not absent:
        return 0.5
    sources = [source.counts for source in results.subgroups["source"]]
    return sum(max(s.present.images / present, s.absent.images / absent) for s in sources) / 2
