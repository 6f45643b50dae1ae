"""Serving the application with Cheroot, in threads of this process."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cheroot.wsgi import Server

from cxr_admin_ui.app import create_app
from cxr_node.faults import SetupError
from cxr_node.settings import Settings
from cxr_node.store import Store
from cxr_worker.health import Role, beating

log = logging.getLogger(__name__)


@contextmanager
def serving(settings: Settings, store: Store) -> Iterator[None]:
    web = settings.web
    server = Server((web.host, web.port), create_app(settings, store), server_name="cxr-triage")
    try:
        server.prepare()
    except OSError as error:
        cause = str(error).rpartition("] ")[2].rstrip(")")  # Cheroot wraps the system's words.
        raise SetupError(f"cannot serve the web on {web.host}:{web.port}: {cause}") from error
    threading.Thread(target=server.serve, name="web", daemon=True).start()
    log.info("serving the web on %s:%d", web.host, web.port)
    try:
        with beating(store, Role.WEB):
            yield
    finally:
        server.stop()
