"""Sending results by STOW-RS (PS3.18 10.5), one in each request."""

import base64
import sys
from http import HTTPStatus
from io import BytesIO
from typing import Any

from dicomweb_client import DICOMwebClient
from pydicom import Dataset, dcmread
from requests import Response, Session

from cxr_node.delivery.sender import Parcel, Rejected
from cxr_node.delivery.web import Answer, WebSender
from cxr_node.dicom.attributes import items, text, word
from cxr_node.faults import Unavailable
from cxr_node.network.statuses import StoreStatus, is_passing
from cxr_node.settings import DicomWeb

_ACCEPT = "application/dicom+json, application/dicom+xml;q=0.5"
_ALREADY_STORED = (StoreStatus.DUPLICATE_INSTANCE, 45070)  # The second is Azure's code for it.


class _Session(Session):
    """Takes dicomweb-client's request to our own transport, which has a deadline and no proxy."""

    def __init__(self, sender: StowSender) -> None:
        super().__init__()
        self._sender = sender
        self.answer: Answer | None = None

    def post(self, url: Any, data: Any = None, json: Any = None, **options: Any) -> Response:
        headers = {"Content-Type": options["headers"]["Content-Type"]}
        self.answer = self._sender.studies("POST", headers, data)
        # Called a success, since the client would raise on a 409 without reading its reasons.
        response = Response()
        # PS3.18 F.2 puts results in an array, and servers differ on whether that goes for one.
        body = self.answer.body.strip().removeprefix(b"[").removesuffix(b"]")
        response.status_code, response.raw = HTTPStatus.OK, BytesIO(body)
        response.headers["Content-Type"] = self.answer.media_type
        return response


class StowSender(WebSender):
    def __init__(self, service: DicomWeb) -> None:
        super().__init__(service)
        self._service, self._session = service, _Session(self)
        url = f"{service.parts.scheme}://{service.address}"  # The path may hold a key.
        self._client = DICOMwebClient(url, self._session, chunk_size=sys.maxsize)
        self._client.set_http_retry_params(retry=False)  # Retrying is the outbox's job.

    def send(self, parcel: Parcel) -> None:
        result, self._session.answer = dcmread(BytesIO(parcel.read())), None
        try:
            report = self._client.store_instances([result])
        except ValueError, TypeError, AttributeError, KeyError, SyntaxError:
            if self._session.answer is None:
                raise
            report = Dataset()  # The answer is not the JSON or XML that it claims to be.
        assert self._session.answer
        _check(self._session.answer, report, parcel.uid)

    def check(self) -> str:
        answer = self.studies("GET", {}, query="?StudyInstanceUID=2.25.0")
        if answer.status in (HTTPStatus.FORBIDDEN, HTTPStatus.METHOD_NOT_ALLOWED):
            return "answers, but allows no search, so only a result can show that it stores"
        answer.raise_unless_success()
        return "answers a search"

    def studies(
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
            pair = f"{service.username}:{service.password.reveal()}".encode()
            return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}
        return {}


def _check(answer: Answer, report: Dataset, uid: str) -> None:
    """A 2xx alone proves nothing: 202 covers failures, and a proxy's sign-in page is a 200."""
    for failure in items(report, "FailedSOPSequence"):
        reason = word(failure, "FailureReason")
        if reason in _ALREADY_STORED:
            return
        raise (Unavailable if is_passing(reason) else Rejected)(
            f"did not store it: reason 0x{reason:04X}"
        )
    answer.raise_unless_success()
    stored = items(report, "ReferencedSOPSequence")
    listed = any(text(each, "ReferencedSOPInstanceUID") == uid for each in stored)
    if not listed and (answer.body or answer.status == HTTPStatus.ACCEPTED):
        raise Rejected(f"answered with HTTP {answer.status}, but did not list it as stored")
