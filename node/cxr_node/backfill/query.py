"""C-FIND and C-MOVE in the Study Root model, a level at a time, as every provider allows."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date

from pydicom import Dataset
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from cxr_node.dicom.attributes import element, text
from cxr_node.dicom.selection import select
from cxr_node.errors import Declined
from cxr_node.faults import SetupError, Unavailable
from cxr_node.network.connection import application_entity
from cxr_node.network.outgoing import Caller
from cxr_node.settings.backfill import BackfillSettings
from cxr_node.settings.destinations import DicomPeer

_FIND = UID("1.2.840.10008.5.1.4.1.2.2.1")
_MOVE = UID("1.2.840.10008.5.1.4.1.2.2.2")
_MOVE_DESTINATION_UNKNOWN = 0xA801
_MODALITIES = ("CR", "DX")
_WHOLE_DAY = (0, 24 * 3600)
# A PACS that ignores Study Time, or fails every search, would be asked about every second.
_MOST_CAPPED_SECONDS = 4
_ROUND_NUMBER = 50  # Some cap a list and still report success. A round length gives them away.

Responses = Iterator[tuple[Dataset, Dataset | None]]


@dataclass(frozen=True, repr=False)
class Day:
    """The studies of one date."""

    studies: list[Dataset]
    trouble: str | None  # Why the list may be cut short.


class Pacs:
    """The archive that a backfill queries."""

    def __init__(self, peer: DicomPeer, settings: BackfillSettings) -> None:
        self._title, self._timeout = settings.ae_title, settings.timeout_seconds
        ae = application_entity(self._title, peer.timeout_seconds)
        ae.dimse_timeout = ae.network_timeout = settings.timeout_seconds
        for model in (_FIND, _MOVE):
            ae.add_requested_context(model, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
        self._caller = Caller(ae, peer)

    def studies_on(self, day: date, description: str) -> Day:
        """List a day's radiography studies."""
        found: dict[str, Dataset] = {}
        trouble = None
        for modality in _MODALITIES:  # A list of values would be an extension of the standard.
            query = _identifier("STUDY", StudyDate=f"{day:%Y%m%d}", ModalitiesInStudy=modality)
            query.StudyInstanceUID, query.StudyDescription = "", description
            if not description.isascii():
                query.SpecificCharacterSet = "ISO_IR 192"
            studies, shortfall = self._all_studies(query)
            found, trouble = found | studies, trouble or shortfall
        found.pop("", None)  # In a query, an empty UID would stand for every study.
        return Day(list(found.values()), trouble)

    def _all_studies(self, query: Dataset) -> tuple[dict[str, Dataset], str | None]:
        """Ask about the day, and about both halves of any span for which the list is capped."""
        whole, capped = self._studies(query)
        found: dict[str, Dataset] = {}
        spans = _halves(*_WHOLE_DAY) if capped or _is_round(len(whole)) else []
        dead_ends: list[int] = []
        while spans and len(dead_ends) < _MOST_CAPPED_SECONDS:
            start, end = spans.pop()
            query.StudyTime = f"{_time(start)}-{_time(end)}"
            studies, status = self._studies(query)
            found |= studies
            if status or _is_round(len(studies)):
                if end - start > 1:
                    spans += _halves(start, end)
                else:
                    dead_ends.append(status)
        trouble = None
        if status := max(dead_ends, default=0) or (capped if spans else 0):
            trouble = f"even a search of one second ended with status 0x{status:04X}"
        elif capped and whole.keys() - found.keys():
            trouble = "the PACS caps its list, and a search by Study Time misses some studies"
        return whole | found, trouble

    def _studies(self, query: Dataset) -> tuple[dict[str, Dataset], int]:
        studies, status = self._find(query)
        return {text(study, "StudyInstanceUID"): study for study in studies}, status

    def chest_series(self, study: Dataset) -> list[str]:
        """Those that the listener would not turn away for what the PACS says of them."""
        query = _identifier("SERIES", StudyInstanceUID=text(study, "StudyInstanceUID"))
        query.SeriesInstanceUID = query.Modality = query.BodyPartExamined = ""
        query.SeriesDescription = query.ProtocolName = ""
        series, status = self._find(query)
        if status:
            raise Unavailable(f"the search for series ended with status 0x{status:04X}")
        uids = [text(each, "SeriesInstanceUID") for each in series if _may_be_chest(each, study)]
        return list(filter(None, uids))

    def move(self, study_uid: str, series_uid: str) -> int:
        """Have a series sent to the listener, and return how many images the PACS counted."""
        query = _identifier("SERIES", StudyInstanceUID=study_uid, SeriesInstanceUID=series_uid)
        *_, (last, _) = self._ask(_MOVE, lambda link: link.send_c_move(query, self._title, _MOVE))
        if last.Status == _MOVE_DESTINATION_UNKNOWN:
            raise SetupError(f"the PACS does not know {self._title} as a move destination")
        if last.Status or last.get("NumberOfFailedSuboperations"):
            raise Unavailable(
                f"the move ended with status 0x{last.Status:04X}; is the listener running, "
                f"and is it where the PACS sends to {self._title}?"
            )
        return int(last.get("NumberOfCompletedSuboperations") or 0)

    def hang_up(self) -> None:
        """Release the association. The next request opens another."""
        self._caller.release()

    def _find(self, query: Dataset) -> tuple[list[Dataset], int]:
        responses = self._ask(_FIND, lambda link: link.send_c_find(query, _FIND))
        *pending, (last, _) = responses
        return [match for _, match in pending if match], last.Status

    def _ask(
        self, model: UID, request: Callable[[Association], Responses]
    ) -> list[tuple[Dataset, Dataset | None]]:
        association = self._caller.association()
        if all(context.abstract_syntax != model for context in association.accepted_contexts):
            raise SetupError(f"the PACS does not offer {self._title} the {model.name}")
        responses, deadline = [], time.monotonic() + self._timeout
        try:
            for response in request(association):
                responses.append(response)
                if time.monotonic() > deadline and _is_pending(response[0]):
                    association.abort()
                    raise Unavailable(f"the PACS did not finish answering in {self._timeout:g} s")
        except RuntimeError as error:
            raise Unavailable("the PACS closed the association") from error
        if not responses or "Status" not in responses[-1][0] or _is_pending(responses[-1][0]):
            raise Unavailable(f"the PACS did not answer; may {self._title} query and retrieve?")
        return responses


def _is_pending(response: Dataset) -> bool:
    return "Status" in response and code_to_category(response.Status) == "Pending"


def _is_round(count: int) -> bool:
    return count > 0 and count % _ROUND_NUMBER == 0


def _halves(start: int, end: int) -> list[tuple[int, int]]:
    """They share their boundary, so that no fraction of a second falls between them."""
    middle = (start + end) // 2
    return [(start, middle), (middle, end)]


def _time(second: int) -> str:
    """A bound of a range of times. At either end of the day the range is left open."""
    return "" if second in _WHOLE_DAY else time.strftime("%H%M%S", time.gmtime(second))


def _identifier(level: str, **keys: str) -> Dataset:
    identifier = Dataset()
    identifier.QueryRetrieveLevel = level
    for keyword, value in keys.items():
        setattr(identifier, keyword, value)
    return identifier


def _may_be_chest(series: Dataset, study: Dataset) -> bool:
    if text(series, "Modality").upper() not in _MODALITIES:  # Not every PACS matches on it.
        return False
    if description := element(study, "StudyDescription"):
        series[description.tag] = description
    try:
        return select(series) is None  # Not every abdomen, for the sake of a mislabelled chest.
    except Declined:
        return False
