"""A consistent copy of a running node's state."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

from cxr_node.faults import SetupError
from cxr_node.settings import Settings
from cxr_node.store import Store
from cxr_node.store.database import SQLITE_FILE

POSTGRESQL_DUMP = "postgresql.dump"


def back_up(settings: Settings, store: Store, folder: Path) -> None:
    """Copy the database first: files never change, and exist before any row names them."""
    if folder.resolve().is_relative_to(settings.data_dir.resolve()):
        raise SetupError(f"{folder} is inside data_dir; a backup belongs elsewhere")
    folder.mkdir(mode=0o700, parents=True)
    if store.db.is_sqlite:
        with (
            closing(store.db.engine.raw_connection()) as live,
            closing(sqlite3.connect(folder / SQLITE_FILE)) as copy,
        ):
            live.backup(copy)
    else:
        _dump(store, folder / POSTGRESQL_DUMP)
    shutil.copytree(
        settings.data_dir,
        folder,
        ignore=shutil.ignore_patterns(f"{SQLITE_FILE}*", POSTGRESQL_DUMP, ".*"),
        copy_function=_copy_unless_expired,
        dirs_exist_ok=True,
    )
    folder.chmod(0o700)
    os.sync()


def _copy_unless_expired(source: str, target: str) -> None:
    with suppress(FileNotFoundError):
        shutil.copy2(source, target)


def _dump(store: Store, file: Path) -> None:
    url = store.db.engine.url
    # The password goes by the environment, where other users of the machine cannot list it.
    address = url._replace(drivername="postgresql", password=None).render_as_string()
    environment = os.environ | ({"PGPASSWORD": url.password} if url.password else {})
    command = ["pg_dump", "--no-password", "--format=custom", "--file", str(file), address]
    dump = subprocess.run(command, env=environment, capture_output=True, text=True)
    if dump.returncode:
        raise SetupError(dump.stderr.strip().partition("\n")[0])
