"""A consistent copy of a running node's state."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import load_only

from cxr_node.faults import SetupError, Unavailable
from cxr_node.settings import Settings
from cxr_node.store import Store, integrity
from cxr_node.store.database import SQLITE_FILE, Database
from cxr_node.store.tables import Case, Result
from cxr_node.store.users import SET_UP_LINK_FILE

POSTGRESQL_DUMP = "postgresql.dump"
_CASES_NAMED = 20


def back_up(settings: Settings, store: Store, folder: Path) -> None:
    """Copy the node and check the copy. Raise SetupError for damage, having copied all else."""
    if folder.resolve().is_relative_to(settings.data_dir.resolve()):
        raise SetupError(f"{folder} is inside data_dir; a backup belongs elsewhere")
    folder.mkdir(mode=0o700, parents=True)
    try:
        try:
            # The database first: files never change, and exist before any row names them.
            _copy_database(settings, store, folder)
            cases, results = _rows_with_files(store)
        finally:
            _copy_files(settings, folder)
        damaged = _damaged_cases(store, folder / store.spool.root.name, cases, results)
    except (Unavailable, sqlite3.DatabaseError) as error:
        raise SetupError(f"the backup in {folder} is not whole: {error}") from error
    if damaged:
        named = ", ".join(map(str, damaged[:_CASES_NAMED]))
        more = f" and {len(damaged) - _CASES_NAMED} more" if len(damaged) > _CASES_NAMED else ""
        raise SetupError(
            f"the backup in {folder} is not whole: a file is missing or damaged in case "
            f"{named}{more}"
        )


def _rows_with_files(store: Store) -> tuple[list[Case], list[Result]]:
    needed = load_only(Case.image, Case.content_hash, Case.sop_instance_uid)
    with store.db.read() as session:
        cases = session.scalars(select(Case).options(needed).where(Case.image.is_not(None))).all()
        return list(cases), list(session.scalars(select(Result).where(Result.file.is_not(None))))


def _damaged_cases(store: Store, copy: Path, cases: list[Case], results: list[Result]) -> list[int]:
    failed = [
        *(each.image for each in cases if not integrity.image_is_intact(store, each, copy)),
        *(each.file for each in results if not integrity.result_is_intact(store, each, copy)),
    ]
    damaged: set[int] = set()
    with store.db.read() as session:
        for name in failed:  # Unless retention has removed it meanwhile.
            damaged.update(session.scalars(select(Case.id).filter_by(image=name)))
            damaged.update(session.scalars(select(Result.case_id).filter_by(file=name)))
    return sorted(damaged)


def _copy_database(settings: Settings, store: Store, folder: Path) -> None:
    file = folder / (SQLITE_FILE if store.db.is_sqlite else POSTGRESQL_DUMP)
    file.touch(mode=0o600)
    if not store.db.is_sqlite:
        _dump(store, file)  # That reads every row, and so fails on damage.
        return
    with closing(store.db.engine.raw_connection()) as live, closing(sqlite3.connect(file)) as new:
        live.backup(new)
    copy = Database(settings.model_copy(update={"data_dir": folder, "database_url": None}))
    try:
        copy.check_every_page()
    finally:
        copy.engine.dispose()


def _copy_files(settings: Settings, folder: Path) -> None:
    shutil.copytree(
        settings.data_dir,
        folder,
        ignore=shutil.ignore_patterns(f"{SQLITE_FILE}*", POSTGRESQL_DUMP, SET_UP_LINK_FILE, ".*"),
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
