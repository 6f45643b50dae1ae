"""How faults in labelled data are reported."""

from collections.abc import Iterator
from contextlib import contextmanager

_SHOWN = 10


class LabelError(ValueError):
    """Labelled data cannot be read without guessing. The message says where and why."""


class Faults:
    """Gathers the faults of many rows, so that a file can be mended in one go."""

    def __init__(self) -> None:
        self._messages: list[str] = []

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Keep a fault raised inside, under the name of its place."""
        try:
            yield
        except LabelError as error:
            self._messages.append(f"{place}: {error}")

    def raise_any(self) -> None:
        """Raise the first few faults as one error."""
        lines = self._messages[:_SHOWN]
        if len(self._messages) > _SHOWN:
            lines.append(f"and {len(self._messages) - _SHOWN} more")
        if lines:
            raise LabelError("\n".join(lines))
