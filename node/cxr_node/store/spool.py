"""Files that survive a power cut: received images and the results built from them."""

import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path


def _today() -> str:
    return f"{datetime.now(UTC):%Y-%m-%d}"


def sync_folder(folder: Path) -> None:
    """Make a folder's list of files survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class SpoolFile:
    """A file being written. It means nothing until a database row names it, so needs no rename."""

    def __init__(self, root: Path) -> None:
        # Never a UID: those come from outside, and one UID may stand for different contents.
        self.name = f"{_today()}/{uuid.uuid4().hex}.dcm"
        self.path = root / self.name
        if not self.path.parent.exists():
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            sync_folder(root)
        self._file = open(self.path, "xb", opener=lambda path, flags: os.open(path, flags, 0o600))  # noqa: SIM115

    def write(self, data: bytes) -> None:
        """Append, through a buffer."""
        self._file.write(data)

    def flush(self) -> None:
        """Let readers see all that has been written."""
        self._file.flush()

    def commit(self) -> None:
        """Close the file, and return once it is on the disk."""
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()
        sync_folder(self.path.parent)

    def discard(self) -> None:
        """Close and remove the file."""
        with suppress(OSError):  # Closing flushes, which fails again on a full disk.
            self._file.close()
        self.path.unlink(missing_ok=True)


class Spool:
    """One folder a day, of files with random names."""

    def __init__(self, root: Path) -> None:
        root.mkdir(mode=0o700, exist_ok=True)
        self.root = root

    def create(self) -> SpoolFile:
        """Start a new file."""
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
        """Where the file of this name lies."""
        return self.root / name

    def drop_from_cache(self, name: str) -> None:
        """Free the memory that caches a file. It is seldom read again, and would crowd out rows."""
        if sys.platform == "linux":
            with suppress(OSError), self.path(name).open("rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def remove(self, name: str) -> None:
        """Remove a file, if it is still there."""
        self.path(name).unlink(missing_ok=True)

    def check_writable(self) -> None:
        """Raise OSError unless an image could be written now, and on the next day."""
        for folder in (self.root, self.root / _today()):
            if folder.exists():
                with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
                    file.write(b"\0")

    def free_bytes(self) -> int:
        """The space left on the spool's disk."""
        return shutil.disk_usage(self.root).free
