"""Files that survive a power cut: received images and the results built from them."""

import os
import shutil
import sys
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class SpoolFile:
    """A file being written. It means nothing until a database row names it, so needs no rename."""

    def __init__(self, root: Path) -> None:
        # Never a UID: those come from outside, and one UID may stand for different contents.
        self.name = f"{datetime.now(UTC):%Y-%m-%d}/{uuid.uuid4().hex}.dcm"
        self.path = root / self.name
        if not self.path.parent.exists():
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            sync_folder(root)
        self._file = open(self.path, "xb", opener=lambda path, flags: os.open(path, flags, 0o600))  # noqa: SIM115

    def write(self, data: bytes) -> None:
        self._file.write(data)

    def flush(self) -> None:
        self._file.flush()

    def commit(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()
        sync_folder(self.path.parent)

    def discard(self) -> None:
        with suppress(OSError):  # Closing flushes, which fails again on a full disk.
            self._file.close()
        self.path.unlink(missing_ok=True)


class Spool:
    """One folder a day, of files with random names."""

    def __init__(self, root: Path) -> None:
        root.mkdir(mode=0o700, exist_ok=True)
        self.root = root

    def create(self) -> SpoolFile:
        return SpoolFile(self.root)

    def put_all(self, contents: Sequence[bytes]) -> list[str]:
        """Store all of these durably, or none, and return their names."""
        with ExitStack() as undo:
            files = []
            for data in contents:
                files.append(file := self.create())
                undo.callback(file.discard)
                file.write(data)
                file.flush()
            for file in files:
                file.commit()
            undo.pop_all()
        return [file.name for file in files]

    def path(self, name: str) -> Path:
        return self.root / name

    def set_aside(self, name: str) -> None:
        """Free the memory that caches a file. It is seldom read again, and would crowd out rows."""
        if sys.platform == "linux":
            with suppress(OSError), self.path(name).open("rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def remove(self, name: str) -> None:
        self.path(name).unlink(missing_ok=True)

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.root).free
