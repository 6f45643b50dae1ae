"""One HTTP request over a Link. It knows nothing of redirects or cookies, on purpose."""

import http.client
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from cxr_node.delivery.sender import LinkSender, Rejected
from cxr_node.dicom.equipment import PRODUCT
from cxr_node.faults import Unavailable
from cxr_node.network.proxy import proxy_headers
from cxr_node.settings.destinations import WebAddress

_LONGEST_ANSWER = 1 << 20
# These find fault with what was sent. Any other failure would meet the next request too.
_REJECTIONS = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.CONFLICT,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
    HTTPStatus.UNPROCESSABLE_ENTITY,
)


@dataclass(frozen=True)
class Answer:
    """An HTTP response, with at most the first MiB of its body."""

    status: int
    body: bytes = field(repr=False)

    def raise_unless_success(self) -> None:
        """The body and headers are left out of the reason: they may quote a patient or a key."""
        if self.status // 100 == 2:
            return
        remark = ", a redirect, which is not followed" if self.status // 100 == 3 else ""
        failure = Rejected if self.status in _REJECTIONS else Unavailable
        raise failure(f"answered with HTTP {self.status}{remark}")


class WebSender(LinkSender):
    """What the senders that speak HTTP share."""

    def __init__(self, peer: WebAddress) -> None:
        super().__init__(peer)
        self._host = peer.parts.netloc
        # For HTTPS the Link makes a tunnel, and the proxy sees nothing of the request.
        self._forwarder = None if peer.encryption else peer.proxy

    def check(self) -> str:
        """Connect, which is all that can be tried without a message."""
        outcome = super().check()
        return f"its proxy {outcome}" if self._forwarder else outcome

    def request(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> Answer:
        """Make one request, and return the answer whatever its status."""
        if self._forwarder:
            target = f"http://{self._host}{target}"
            headers = {**headers, **proxy_headers(self._forwarder)}
        client = http.client.HTTPConnection(self._host)
        client.auto_open = False  # Its own connection would be without TLS.
        with self._link.exchange() as client.sock:
            headers = {"Host": self._host, "User-Agent": PRODUCT, "Connection": "close", **headers}
            # A server may refuse a large body, and say why, before it has read it all.
            with suppress(BrokenPipeError, ConnectionResetError):
                client.request(method, target, body, headers)
            try:
                with client.getresponse() as answer:
                    content = answer.read(_LONGEST_ANSWER)
                    return Answer(answer.status, content)
            except http.client.HTTPException as error:
                raise ConnectionError from error
