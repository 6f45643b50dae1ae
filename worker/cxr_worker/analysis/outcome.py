"""From an image to its outcome and result objects. The node and the command line share this."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from pydicom import Dataset

from cxr_models.arrays import Picture
from cxr_models.findings import Threshold
from cxr_models.reader import NotAChest, Reader
from cxr_models.reading import Reading
from cxr_node import results  # Loads highdicom only when a result is built.
from cxr_node.dicom.header import is_child
from cxr_node.errors import Declined, NotForUs, Unreadable
from cxr_node.pixels import SourceImage
from cxr_node.results.kinds import ResultKind
from cxr_node.status import Status


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str | None = None  #: why it was not analysed, or remarks on how it was read
    picture: Picture | None = None
    reading: Reading | None = None
    source: Dataset | None = None  #: of an analysed DICOM image


def analyse(
    decode: Callable[[], SourceImage],
    reader: Reader,
    thresholds: Mapping[str, Threshold] | None = None,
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
    try:
        reading = _read_upright(image, reader, thresholds)
    except NotAChest as reason:
        if image.doubt:  # The header spoke against a frontal chest, and the pixels agree.
            return Outcome(Status.IGNORED, image.doubt)
        return Outcome(Status.DECLINED, str(reason), image.picture)
    except FloatingPointError as fault:  # The same image would give the same again.
        return Outcome(Status.FAILED, str(fault), image.picture)
    notes = "; ".join(image.notes) or None
    return Outcome(Status.ANALYSED, notes, image.picture, reading, image.dataset)


def _read_upright(
    image: SourceImage, reader: Reader, thresholds: Mapping[str, Threshold] | None
) -> Reading:
    """The heat is left in the source's own frame."""
    child, orientation = image.dataset is not None and is_child(image.dataset), image.orientation
    if orientation.is_upright:
        return reader.read(image.picture, child=child, thresholds=thresholds)
    with suppress(NotAChest):
        reading = reader.read(
            orientation.upright(image.picture), child=child, thresholds=thresholds
        )
        return replace(reading, heat=reading.heat and reading.heat.moved(orientation.restored))
    # Some equipment turns the pixels and leaves the header. Then neither says which side is which.
    return replace(reader.read(image.picture, child=child, thresholds=thresholds), zones={})


def results_of(
    outcome: Outcome,
    source: Dataset,
    kinds: Iterable[ResultKind],
    model_version: str,
    *,
    sr_3d: bool = False,
) -> list[results.ResultObject]:
    """Build one object of each kind. Raise Unreadable if there is no study to put them in."""
    if outcome.reading is None or outcome.picture is None:
        reason = outcome.reason or ""
        return [results.build_not_analysed(kind, source, reason, model_version) for kind in kinds]
    return [
        results.build_result(kind, source, outcome.picture, outcome.reading, sr_3d=sr_3d)
        for kind in kinds
    ]
