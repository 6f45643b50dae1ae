"""Sending results by STOW-RS (PS3.18 10.5), one in each request."""

import json
import uuid
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from xml.etree import ElementTree

from pydicom.tag import Tag

from cxr_node.delivery.fallback import class_of_report
from cxr_node.delivery.sender import Parcel, Rejected, failure_of
from cxr_node.delivery.web import Answer, WebSender
from cxr_node.faults import Unavailable
from cxr_node.network.proxy import basic_credentials
from cxr_node.network.statuses import StoreStatus
from cxr_node.settings import DicomWeb

_ACCEPT = "application/dicom+json, application/dicom+xml;q=0.5"
_ALREADY_STORED = (StoreStatus.DUPLICATE_INSTANCE, 45070)  # The second is Azure's code for it.
_STORED, _FAILED, _OTHER_FAILURES = "00081199", "00081198", "0008119A"
_INSTANCE_UID, _FAILURE_REASON = "00081155", "00081197"


class StowSender(WebSender):
    """A Sender for a DICOMweb archive."""

    def __init__(self, service: DicomWeb) -> None:
        super().__init__(service)
        self._service = service

    def send(self, parcel: Parcel) -> None:
        """Store one result, as the very bytes that the spool holds."""
        boundary = uuid.uuid4().hex
        opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        body = b"".join([opening, parcel.read(), f"\r\n--{boundary}--\r\n".encode()])
        kind = f'multipart/related; type="application/dicom"; boundary={boundary}'
        _check(self._studies("POST", {"Content-Type": kind}, body), parcel.uid)

    def check(self) -> str:
        """Search for a study that cannot exist, which tries the address and the credentials."""
        answer = self._studies("GET", {}, query="?StudyInstanceUID=2.25.0")
        if answer.status in (HTTPStatus.FORBIDDEN, HTTPStatus.METHOD_NOT_ALLOWED):
            outcome = "answers, but allows no search, so only a result can show that it stores"
        else:
            answer.raise_unless_success()
            outcome = "answers a search"
        return outcome + class_of_report(self._service, takes_3d=True)

    def _studies(
        self, method: str, headers: dict[str, str], body: bytes | None = None, query: str = ""
    ) -> Answer:
        target = f"{self._service.parts.path.rstrip('/')}/studies{query}"
        headers = {"Accept": _ACCEPT, **headers, **self._authorization()}
        return self.request(method, target, headers, body)

    def _authorization(self) -> dict[str, str]:
        service = self._service
        if service.token:
            token = service.token.reveal()
            if not (token and token.isascii() and token.isprintable()):
                raise Unavailable("the token must be one line of ASCII")
            return {"Authorization": f"Bearer {token}"}
        if service.password:
            return {"Authorization": basic_credentials(service.username, service.password)}
        return {}


@dataclass(frozen=True)
class _Report:
    """The Store Instances Response (PS3.18 Annex I)."""

    stored: list[str]
    failures: list[int]


def _check(answer: Answer, uid: str) -> None:
    """A 2xx alone proves nothing: 202 covers failures, and a gateway's sign-in page is a 200."""
    report = _report_in(answer.body)
    for reason in report.failures if report else ():
        if reason in _ALREADY_STORED:
            return
        raise failure_of(reason)(f"did not store it: reason 0x{reason:04X}")
    answer.raise_unless_success()
    # Any status but 202 says that all was stored, so a report that lists nothing is enough.
    if not report or (
        uid not in report.stored and (report.stored or answer.status == HTTPStatus.ACCEPTED)
    ):
        raise Rejected(f"answered with HTTP {answer.status}, but did not list it as stored")


def _report_in(body: bytes) -> _Report | None:
    """Go by the content, since servers label it in many ways. None if it is something else."""
    body = body.strip() or b"{}"
    try:
        try:
            model = json.loads(body)
        except ValueError:
            root = ElementTree.fromstring(body)
            if root.tag.rpartition("}")[2] != "NativeDicomModel":
                return None
            model = _as_json(root)
        # PS3.18 F.2 puts results in an array, and servers differ on whether that goes for one.
        (dataset,) = model if isinstance(model, list) else [model]
        if not all(len(tag) == 8 and int(tag, 16) for tag in dataset):
            return None
        stored = [_values(item, _INSTANCE_UID) for item in _values(dataset, _STORED)]
        failed = _values(dataset, _FAILED) + _values(dataset, _OTHER_FAILURES)
        return _Report(
            [uid.strip() for uids in stored for uid in uids],
            [int(next(iter(_values(item, _FAILURE_REASON)), 0)) for item in failed],
        )
    except ValueError, TypeError, AttributeError, LookupError, SyntaxError, RecursionError:
        return None


def _values(dataset: Any, tag: str) -> list[Any]:
    return list((dataset.get(tag) or dataset.get(tag.lower()) or {}).get("Value") or [])


def _as_json(dataset: ElementTree.Element) -> dict[str, Any]:
    """Turn the Native DICOM Model (PS3.19 A.1), in any namespace or none, into the JSON one."""
    model = {}
    for attribute in dataset.iterfind("{*}DicomAttribute"):
        tag = attribute.get("tag") or f"{Tag(attribute.attrib['keyword']):08X}"
        values: list[Any] = [value.text or "" for value in attribute.iterfind("{*}Value")]
        model[tag] = {"Value": values + [_as_json(each) for each in attribute.iterfind("{*}Item")]}
    return model
