"""Failures of the installation or its peers, as opposed to faults of an image."""

import time

_STREAK_LENGTH, _STREAK_SECONDS = 3, 60


class SetupError(Exception):
    """Something that an admin must put right. The message is one line that names it."""


class Unavailable(Exception):
    """A peer or resource is out of reach for now, so the work is tried again later."""


class FailureStreak:
    """Failures in a row. They lapse, since a node that is not ready may get nothing more to try."""

    def __init__(self) -> None:
        self._count, self._last_at, self._cause = 0, 0.0, ""

    def failed(self, cause: str) -> None:
        """Count a failure."""
        self._count = 1 + (self._count if self._is_recent() else 0)
        self._last_at, self._cause = time.monotonic(), cause

    def succeeded(self) -> None:
        """End the streak."""
        self._count = 0

    def check(self) -> None:
        """Raise Unavailable if the last few attempts have all failed, and lately."""
        if self._count >= _STREAK_LENGTH and self._is_recent():
            raise Unavailable(self._cause)

    def _is_recent(self) -> bool:
        return time.monotonic() - self._last_at < _STREAK_SECONDS
