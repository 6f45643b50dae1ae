"""Serving the application with Cheroot, in threads of this process."""

import logging
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from cheroot.makefile import MakeFile
from cheroot.server import HTTPConnection
from cheroot.ssl.builtin import BuiltinSSLAdapter
from cheroot.wsgi import Server

from cxr_admin_ui.app import create_app
from cxr_admin_ui.site import Site
from cxr_node.faults import SetupError
from cxr_node.network import tls
from cxr_node.network.pace import PacedSocket
from cxr_node.settings import Settings, WebSettings
from cxr_node.store import Store, users
from cxr_worker.jobs.supervisor import Supervisor
from cxr_worker.monitoring.health import Role, beating

log = logging.getLogger(__name__)


class _Connection(HTTPConnection):
    """Drops a client that sends or reads so slowly that it would keep one of the few threads."""

    def __init__(self, server: Any, sock: socket.socket, makefile: Any = MakeFile) -> None:
        def paced_file(_: socket.socket, mode: str, size: int) -> Any:
            return makefile(PacedSocket(sock, server.timeout), mode, size)

        super().__init__(server, sock, paced_file)


class _Server(Server):
    ConnectionClass = _Connection

    def error_log(self, msg: str = "", level: int = logging.INFO, traceback: bool = False) -> None:
        """Through our logging, which keeps an exception's text out, and without every hang-up."""
        log.log(level if level >= logging.ERROR else logging.DEBUG, msg, exc_info=traceback)


class _Tls(BuiltinSSLAdapter):
    def wrap(self, sock: socket.socket) -> tuple[ssl.SSLSocket, dict[str, Any]]:
        """Cheroot shakes hands as it accepts, where one silent client would hold up the rest."""
        secured = self.context.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
        return secured, {"wsgi.url_scheme": "https", "HTTPS": "on"}


@contextmanager
def serving(settings: Settings, store: Store) -> Iterator[None]:
    """Serve the UI, the API and the probes for as long as the block runs."""
    supervisor = Supervisor(settings, store)
    site, web = Site.of(settings, store, supervisor.loop.wake), settings.web
    server = _Server(
        (web.host, web.port), create_app(site), server_name="cxr-triage", request_queue_size=128
    )
    server.max_request_header_size = 64 << 10
    server.ssl_adapter = _tls(web) if web.certificate else None
    try:
        server.prepare()
    except OSError as error:
        cause = str(error).rpartition("] ")[2].rstrip(")")  # Cheroot wraps the system's words.
        raise SetupError(f"cannot serve the web on {web.host}:{web.port}: {cause}") from error
    threading.Thread(target=server.serve, name="web", daemon=True).start()
    with ExitStack() as stack:
        stack.callback(server.stop)
        _announce(settings, store)
        stack.enter_context(beating(store, Role.WEB))
        if web.run_jobs:
            stack.enter_context(supervisor.loop)
        yield


def _tls(web: WebSettings) -> _Tls:
    try:
        # The empty password makes an encrypted key an error, where OpenSSL would prompt.
        adapter = _Tls(
            str(web.certificate),
            str(web.private_key or web.certificate),
            None,
            None,
            private_key_password="",
        )
    except OSError as error:
        cause = (
            "not a PEM certificate and its unencrypted key"
            if isinstance(error, ssl.SSLError)
            else error.strerror
        )
        raise SetupError(f"cannot use web.certificate and web.private_key: {cause}") from error
    tls.restrict(adapter.context)
    return adapter


def _announce(settings: Settings, store: Store) -> None:
    web, file = settings.web, settings.data_dir / users.SET_UP_LINK_FILE
    log.info("serving the web on %s", web.url)
    if not web.url.startswith("https:") and web.host not in ("127.0.0.1", "::1", "localhost"):
        log.warning("without web.certificate, passwords and images cross the network in the clear")
    with store.db.write() as session:
        secret = users.set_up_link(session)
        file.unlink(missing_ok=True)
        if secret:  # Not in the log, which more people read than may become admins.
            file.touch(mode=0o600)
            file.write_text(f"{web.url}/welcome/{secret}\n")
    if secret:
        log.warning("there is no admin yet; create one with the link in %s", file)
