"""From an image to its outcome and result objects. The node and the command line share this."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pydicom import Dataset

from cxr_models.classes import Picture
from cxr_models.reader import NotAChest, Reader, Reading
from cxr_models.version import Thresholds
from cxr_node import results  # Loads highdicom only when a result is built.
from cxr_node.dicom.header import is_child
from cxr_node.errors import Declined, NotForUs, Unreadable
from cxr_node.pixels import SourceImage
from cxr_node.results.kinds import ResultKind
from cxr_node.results.verdict import Verdict
from cxr_node.status import Status


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str | None = None  #: why it was not analysed, or remarks on how it was read
    picture: Picture | None = None
    reading: Reading | None = None
    source: Dataset | None = None  #: of an analysed DICOM image

    @property
    def verdict(self) -> Verdict:
        """What the results say of an analysed image."""
        reading = self.reading
        assert reading
        return Verdict(
            flagged=reading.flagged,
            finding=reading.finding,
            scores=reading.scores,
            models=reading.models,
            model_version=reading.version_id,
            flag_threshold=reading.thresholds.flag,
            covid19_threshold=reading.thresholds.covid19,
            heat=reading.heat,
            child=reading.child,
        )


def analyse(
    decode: Callable[[], SourceImage], reader: Reader, thresholds: Thresholds | None = None
) -> Outcome:
    """Decode an image and read it. A fault of the image is an outcome, not an exception."""
    try:
        image = decode()
    except NotForUs as reason:
        return Outcome(Status.IGNORED, str(reason))
    except Declined as reason:
        return Outcome(Status.DECLINED, str(reason))
    except Unreadable as reason:
        return Outcome(Status.FAILED, str(reason))
    child = image.dataset is not None and is_child(image.dataset)
    try:
        reading = reader.read(image.picture, child=child, thresholds=thresholds)
    except NotAChest as reason:
        return Outcome(Status.DECLINED, str(reason), image.picture)
    notes = "; ".join(image.notes) or None
    return Outcome(Status.ANALYSED, notes, image.picture, reading, image.dataset)


def results_of(
    outcome: Outcome, source: Dataset, kinds: Iterable[ResultKind], model_version: str
) -> list[results.ResultObject]:
    """Build one object of each kind. Raise Unreadable if there is no study to put them in."""
    if outcome.reading is None or outcome.picture is None:
        reason = outcome.reason or ""
        return [results.build_not_analysed(kind, source, reason, model_version) for kind in kinds]
    return [results.build_result(kind, source, outcome.picture, outcome.verdict) for kind in kinds]
