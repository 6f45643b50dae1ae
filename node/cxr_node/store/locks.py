"""File locks that keep processes from working against each other. Each ends with its process."""

import fcntl
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from cxr_node.faults import SetupError
from cxr_node.settings import Recipient, Settings
from cxr_node.settings.destinations import WebAddress

_ROUTING_KEYS = {"name", "callers", "ae_title", "objects", "send_unflagged"}


@contextmanager
def sole_server(settings: Settings) -> Iterator[None]:
    """Raise SetupError if another `serve` has this data folder."""
    with (_folder(settings) / "serve").open("a+") as lock:
        if not _try_lock(lock):
            raise SetupError(
                f"another `cxr-triage serve` is running on {settings.data_dir}; "
                "stop it, or give this one its own data_dir"
            )
        yield


@contextmanager
def same_destinations(settings: Settings) -> Iterator[None]:
    """Raise SetupError if a process with other destinations is running on this data folder.

    The outbox knows a destination only by its name, so each would send the other's results astray.
    """
    folder = _folder(settings)
    routes = json.dumps(sorted(map(_route, settings.recipients)))
    own = folder / f"destinations-{hashlib.sha256(routes.encode()).hexdigest()[:16]}"
    with own.open("a+") as lock:
        with (folder / "starting").open("a+") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            for other in set(folder.glob("destinations-*")) - {own}:
                with other.open("a+") as theirs:
                    if not _try_lock(theirs):
                        raise SetupError(
                            f"a process with other destinations is running on {settings.data_dir}; "
                            "give every process the same ones, and stop them all to change those"
                        )
            fcntl.flock(lock, fcntl.LOCK_SH)
        yield


def _route(recipient: Recipient) -> str:
    """What decides which results go where. Time-outs and credentials may differ."""
    path = recipient.parts.path if isinstance(recipient, WebAddress) else ""
    keys = recipient.model_dump_json(include=_ROUTING_KEYS)
    return f"{recipient.protocol} {recipient.address}{path} {keys}"


def _folder(settings: Settings) -> Path:
    folder = settings.data_dir / ".locks"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _try_lock(file: TextIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
