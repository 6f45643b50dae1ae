"""Timing one call."""

import timeit
from collections.abc import Callable
from statistics import median


def milliseconds(call: Callable[[], object], repeats: int = 15) -> float:
    """The median of several calls, after one that warms the caches."""
    call()
    return median(timeit.repeat(call, number=1, repeat=repeats)) * 1e3
