"""The PATH... arguments of a command."""

from collections.abc import Sequence
from pathlib import Path

from cxr_node.faults import SetupError


def files_in(paths: Sequence[Path]) -> list[Path]:
    """The files named, and those in the folders named, less hidden ones."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        inside = [
            file
            for file in sorted(path.rglob("*"))
            if file.is_file()
            and not any(part.startswith(".") for part in file.relative_to(path).parts)
        ]
        if not inside:
            raise SetupError(f"{path} holds no files")
        files += inside
    return files
