"""Keeping a data folder with its own database. With any other, its images would pass for litter.

A node is known by when it was installed, which is the time of its first policy.
"""

import os
from pathlib import Path

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cxr_node.faults import SetupError
from cxr_node.store.spool import sync_folder
from cxr_node.store.tables import AuditEntry, Case, Policy

MARKER = "installed.txt"


def check(session: Session, data_dir: Path) -> None:
    """Raise SetupError if the folder has been used, and not with this database."""
    installed, marked = _installed(session), _marked(data_dir)
    if marked and installed and marked != installed:
        problem = f"the database is that of another node, installed on {installed[:10]}"
    elif (marked and not installed) or _has_lost_its_cases(session, data_dir):
        problem = "the database is empty"
    else:
        return
    raise SetupError(
        f"{data_dir} holds a node's files, but {problem}; "
        "restore its database from a backup, or give a new node a new data_dir"
    )


def mark(session: Session, data_dir: Path) -> None:
    """Note in the folder which node it belongs to, once that is installed."""
    if not _marked(data_dir) and (installed := _installed(session)):
        with (data_dir / MARKER).open("w") as file:
            print(installed, file=file, flush=True)
            os.fsync(file.fileno())
        sync_folder(data_dir)


def _installed(session: Session) -> str | None:
    first = session.scalar(select(Policy.created_at).order_by(Policy.id).limit(1))
    return first.isoformat() if first else None


def _marked(data_dir: Path) -> str:
    marker = data_dir / MARKER
    return marker.read_text(errors="replace").strip() if marker.exists() else ""


def _has_lost_its_cases(session: Session, data_dir: Path) -> bool:
    """This also covers a folder of release 0.1.0, which has no marker."""
    if session.scalar(select(func.max(Case.id))) or not any(data_dir.glob("spool/*/*.dcm")):
        return False
    # A crash during the very first image leaves a file with no case, which is no loss.
    return not _installed(session) or bool(session.scalar(select(func.max(AuditEntry.case_id))))
