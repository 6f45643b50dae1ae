"""Counts and shares over a set of cases."""

from dataclasses import dataclass
from datetime import date

import numpy as np

from cxr_admin_ui.cases.case_index import Column, Facts, Mask
from cxr_admin_ui.cases.case_list import FAILURES
from cxr_node.status import Status
from cxr_node.store.tables import now

_Z = 1.96


def today() -> int:
    return now().astimezone().toordinal()


@dataclass(frozen=True)
class Proportion:
    count: int
    of: int

    @classmethod
    def where(cls, hit: Mask, among: Mask) -> Proportion:
        return cls(int(np.count_nonzero(hit & among)), int(np.count_nonzero(among)))

    @property
    def share(self) -> float | None:
        return self.count / self.of if self.of else None

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, at 95%."""
        if not self.of:
            return 0, 1
        spread = _Z * (self.count * (self.of - self.count) / self.of + _Z**2 / 4) ** 0.5
        middle, total = self.count + _Z**2 / 2, self.of + _Z**2
        return max(0, (middle - spread) / total), min(1, (middle + spread) / total)


def _ratios(facts: Facts) -> dict[str, tuple[Mask, Mask]]:
    """What counts, and among which cases."""
    analysed, judged = facts.analysed, facts.judged
    offered = analysed | facts.are(Status.DECLINED, *FAILURES)
    return {
        "flagged": (facts.flagged, analysed),
        "declined": (facts.are(Status.DECLINED), offered),
        "failed": (facts.are(*FAILURES), offered),
        "agreement": (facts.flagged == facts.diseased, judged),
        "sensitivity": (facts.flagged, judged & facts.diseased),
        "specificity": (~facts.flagged, judged & ~facts.diseased),
    }


@dataclass(frozen=True)
class Tally:
    received: int
    flagged: Proportion
    declined: Proportion
    failed: Proportion
    agreement: Proportion
    sensitivity: Proportion
    specificity: Proportion


def tallies(facts: Facts, groups: Column, count: int) -> list[Tally]:
    """One for each group, numbered from 0."""
    numbers = groups.astype(np.intp)

    def counts(mask: Mask) -> list[int]:
        return list(np.bincount(numbers[mask], minlength=count).tolist())

    shares = {
        name: list(map(Proportion, counts(hit & among), counts(among), strict=False))
        for name, (hit, among) in _ratios(facts).items()
    }
    return [
        Tally(received, **{name: each[group] for name, each in shares.items()})
        for group, received in enumerate(counts(facts.status > 0))
    ]


def tally(facts: Facts) -> Tally:
    shares = {name: Proportion.where(*masks) for name, masks in _ratios(facts).items()}
    return Tally(int(np.count_nonzero(facts.status)), **shares)


def last_days(facts: Facts, days: int) -> Facts:
    """Today included. Old studies that were fetched from the PACS are no day's work."""
    wanted = (facts.day > today() - days) & (facts.day <= today()) & ~facts.backfilled
    start = len(wanted) - np.count_nonzero(wanted)
    # Ids follow time, so this is nearly always one stretch, which needs no copy.
    return facts[start:] if wanted[start:].all() else facts[wanted]


def over_time(facts: Facts, days: int, step: int = 1) -> dict[date, Tally]:
    """Of `last_days`, by the first day of each period."""
    first = today() - days + 1
    starts = list(map(date.fromordinal, range(first, today() + 1, step)))
    return dict(zip(starts, tallies(facts, (facts.day - first) // step, len(starts)), strict=True))


def time_to_result(facts: Facts) -> tuple[float, float] | None:
    """The median and the 95th percentile, in seconds."""
    seconds = facts.seconds[facts.analysed & ~np.isnan(facts.seconds)]
    if not len(seconds):
        return None
    median, slow = np.quantile(seconds, [0.5, 0.95])
    return float(median), float(slow)
