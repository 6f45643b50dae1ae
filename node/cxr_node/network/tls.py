"""TLS 1.2 or later, with forward secrecy, for every protocol that the node speaks."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cxr_node.faults import SetupError
from cxr_node.settings.tls import ClientTls, Identity, ServerTls

# For TLS 1.2. Python's default is whatever it was built with, which on Debian allows static RSA.
_CIPHERS = (
    "@SECLEVEL=2:ECDHE+AESGCM:ECDHE+CHACHA20:DHE+AESGCM:ECDHE+AES:DHE+AES"
    ":!aNULL:!aDSS:!PSK:!SHA1:!AESCCM"
)


def restrict(context: ssl.SSLContext) -> None:
    """Allow only the versions and ciphers that the node stands for."""
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(_CIPHERS)


def client_context(tls: ClientTls) -> ssl.SSLContext:
    """The context for calling a peer. Raises SetupError if a file is unusable."""
    context = _context(ssl.PROTOCOL_TLS_CLIENT, tls)
    if not tls.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif tls.ca:
        _trust(context, tls.ca)
    else:
        context.load_default_certs()
    return context


def server_context(tls: ServerTls) -> ssl.SSLContext:
    """The listener's context. Raises SetupError if a file is unusable."""
    context = _context(ssl.PROTOCOL_TLS_SERVER, tls)
    context.sslsocket_class = _PeekableSocket
    # A polling client takes a ticket for a PDU, and then blocks on reading it.
    context.num_tickets = 0
    if tls.client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
        _trust(context, tls.client_ca)
    return context


def describe(error: OSError) -> str:
    """Why TLS failed, in words for an administrator."""
    if isinstance(error, TimeoutError):
        return "TLS failed: timed out"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}"
    reason = getattr(error, "reason", None) or "connection closed"
    return f"TLS failed: {reason.lower().replace('_', ' ')}"


def _context(protocol: int, identity: Identity) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    restrict(context)
    if identity.certificate:
        # Never None, at which OpenSSL would ask for the password on the terminal.
        password = identity.key_password.reveal() if identity.key_password else ""
        files = filter(None, (identity.certificate, identity.private_key))
        with _loading("a certificate and its key, with the right key_password if any", *files):
            context.load_cert_chain(identity.certificate, identity.private_key, password)
    return context


def _trust(context: ssl.SSLContext, file: Path) -> None:
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The file need not reach up to a root.
    with _loading("certificates", file):
        context.load_verify_locations(file)


@contextmanager
def _loading(expected: str, *files: Path) -> Iterator[None]:
    names = " and ".join(map(str, files))
    try:
        yield
    except ssl.SSLError as error:
        raise SetupError(f"{names} must hold, in PEM, {expected}") from error
    except OSError as error:
        raise SetupError(f"cannot read {names}: {error.strerror}") from error


class _PeekableSocket(ssl.SSLSocket):
    """Allows MSG_PEEK for a reader that goes on with `recv_into`, as the listener does."""

    _peeked = b""

    def recv(self, buflen: int = 1024, flags: int = 0) -> bytes:
        if flags != socket.MSG_PEEK:
            return super().recv(buflen, flags)
        self._peeked = super().recv(1)
        return self._peeked

    def recv_into(self, buffer: Any, nbytes: int | None = None, flags: int = 0) -> int:
        if not self._peeked:
            return super().recv_into(buffer, nbytes, flags)
        buffer[:1], self._peeked = self._peeked, b""
        return 1

    def pending(self) -> int:
        return len(self._peeked) + super().pending()
