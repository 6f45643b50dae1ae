"""The sections that say where results go."""

from abc import abstractmethod
from collections.abc import Collection
from typing import ClassVar, Self
from urllib.parse import SplitResult, urlsplit

from pydantic import Field, PositiveFloat, SecretStr, field_validator, model_validator

from cxr_node.results.kinds import ResultKind
from cxr_node.settings.fields import AETitle, Host, Name, Port, Secret, Section
from cxr_node.settings.tls import ClientTls, OptionalTls


class Peer(Section):
    """Anything that the node calls."""

    tls: OptionalTls = None
    timeout_seconds: PositiveFloat = 30

    @property
    @abstractmethod
    def endpoint(self) -> tuple[str, int]:
        """The host and port to connect to."""

    @property
    def encryption(self) -> ClientTls | None:
        """The TLS settings in force, or None for a plain connection."""
        return self.tls

    @property
    def address(self) -> str:
        """For people to read. It holds no secret."""
        host, port = self.endpoint
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class SocketAddress(Peer):
    """A peer that is given by host and port."""

    host: Host = "127.0.0.1"
    port: Port

    @property
    def endpoint(self) -> tuple[str, int]:
        """The host and port as configured."""
        return self.host, self.port


class Proxy(Section):
    """An HTTP proxy for one destination. The environment's is never used."""

    host: Host
    port: Port
    username: str | None = Field(None, pattern="^[^:]+$")
    password: Secret | None = None

    @model_validator(mode="after")
    def _has_both_or_neither(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise ValueError("takes both username and password, or neither")
        return self


class WebAddress(Peer):
    """A peer that is given by URL."""

    url: SecretStr  # Many services put a key in the path or the query.
    proxy: Proxy | None = None

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: SecretStr) -> SecretStr:
        text = url.get_secret_value()
        try:
            parts = urlsplit(text)
            sound = parts.port != 0 and (parts.hostname or "").encode("idna")
        except ValueError:  # Its message would quote the URL.
            raise ValueError("is not a URL") from None
        if not sound or parts.scheme not in ("http", "https"):
            raise ValueError("must start with https:// or http:// and a host")
        if not (text.isascii() and text.isprintable()) or " " in text:
            raise ValueError("must have spaces and all but ASCII percent-encoded")
        if "@" in parts.netloc:
            raise ValueError("must hold no user name or password")
        return url

    @model_validator(mode="after")
    def _tls_is_used(self) -> Self:
        if self.tls and self.parts.scheme != "https":
            raise ValueError("tls needs a url that starts with https://")
        return self

    @property
    def parts(self) -> SplitResult:
        """The URL, split. Its path and query may hold a key, so never log them."""
        return urlsplit(self.url.get_secret_value())

    @property
    def endpoint(self) -> tuple[str, int]:
        """The URL's host, with its port or else its scheme's."""
        return self.parts.hostname or "", self.parts.port or (443 if self.encryption else 80)

    @property
    def encryption(self) -> ClientTls | None:
        """An https URL turns TLS on, with or without a `tls` table."""
        return (self.tls or ClientTls()) if self.parts.scheme == "https" else None


class DicomPeer(SocketAddress):
    """A peer that is called by DICOM association."""

    port: Port = 4242
    ae_title: AETitle = "PACS"


class Recipient(Peer):
    """Anything that has a place in the outbox."""

    protocol: ClassVar[str]

    name: Name
    callers: tuple[AETitle, ...] = ()  # Whose images concern it. Empty means everyone's.

    def serves(self, callers: Collection[str]) -> bool:
        """Whether it is due the results of an image that any of these has sent."""
        return any(not self.callers or caller in self.callers for caller in callers)


class Archive(Recipient):
    """Gets DICOM objects."""

    objects: tuple[ResultKind, ...] = Field((ResultKind.SR, ResultKind.HEATMAP), min_length=1)
    send_unflagged: bool = True
    sr_3d: bool = False  # Only a DICOM association can ask beforehand whether it is taken.


class Destination(Archive, DicomPeer):
    """One of the [[destinations]]: a PACS that gets results by C-STORE."""

    protocol: ClassVar[str] = "C-STORE"

    name: Name = "pacs"
    sr_3d: bool = True
    commitment: bool = False
    commitment_seconds: float = Field(600, gt=0, le=7 * 86400)


class DicomWeb(Archive, WebAddress):
    """One [[dicomweb]] archive, which gets results by STOW-RS."""

    protocol: ClassVar[str] = "STOW-RS"

    name: Name = "dicomweb"
    username: str | None = Field(None, pattern="^[^:]+$")
    password: Secret | None = None
    token: Secret | None = None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if bool(self.username) != bool(self.password) or (self.username and self.token):
            raise ValueError("takes either username and password, or token")
        if self.parts.query or self.parts.fragment:
            raise ValueError("url must be the root of the service, with no query")
        return self
