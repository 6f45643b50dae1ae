"""When the node's own certificates, and the authorities that it is told to trust, expire."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from cxr_node.settings import Settings
from cxr_node.store.tables import now

_NOTICE = timedelta(days=30)


@dataclass(frozen=True)
class Certificate:
    key: str  #: of the setting that names its file
    starts: datetime
    expires: datetime

    @property
    def is_valid(self) -> bool:
        """Whether a peer would accept its dates now."""
        return self.starts <= now() < self.expires

    @property
    def needs_attention(self) -> bool:
        """Whether it is invalid, or soon will be."""
        # A short-lived one is renewed by a program, which should be given time to do so.
        notice = min(_NOTICE, (self.expires - self.starts) / 4)
        return not self.is_valid or self.expires - now() < notice

    def __str__(self) -> str:
        if now() < self.starts:
            return f"{self.key} is not valid until {self.starts:%Y-%m-%d}"
        return f"{self.key} {'expires' if self.is_valid else 'expired'} on {self.expires:%Y-%m-%d}"


def configured(settings: Settings) -> list[Certificate]:
    """Those whose files this process can read now."""
    found = [*of_listener(settings), *_read("web.certificate", settings.web.certificate)]
    for each in settings.recipients:
        if each.tls:
            found += _read(f"tls.certificate of {each.name}", each.tls.certificate)
            found += _read(f"tls.ca of {each.name}", each.tls.ca, authorities=True)
    return found


def of_listener(settings: Settings) -> list[Certificate]:
    """Those without which no image is received over TLS."""
    if (tls := settings.listener.tls) is None:
        return []
    return [
        *_read("listener.tls.certificate", tls.certificate),
        *_read("listener.tls.client_ca", tls.client_ca, authorities=True),
    ]


def _read(key: str, file: Path | None, *, authorities: bool = False) -> Iterator[Certificate]:
    if file is None:
        return
    from cryptography import x509  # A node with no TLS need not load it.

    try:
        loaded = x509.load_pem_x509_certificates(file.read_bytes())
    except OSError, ValueError:
        return  # The process that uses the file reports that.
    # A chain ends with the first of it to expire, and a list of authorities with the last.
    limiting = (max if authorities else min)(loaded, key=lambda each: each.not_valid_after_utc)
    yield Certificate(key, limiting.not_valid_before_utc, limiting.not_valid_after_utc)
