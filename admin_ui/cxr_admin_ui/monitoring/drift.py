"""Signs that images have changed, failed or stopped coming. docs/admin-ui.md states each rule."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from math import log, sqrt
from typing import Literal

import numpy as np
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from cxr_admin_ui.monitoring import figures, samples
from cxr_admin_ui.monitoring.figures import Proportion, Tally
from cxr_admin_ui.web.formats import duration
from cxr_models.findings import Finding
from cxr_node.status import Status
from cxr_node.store.case_counts import CaseCount, Span
from cxr_node.store.database import Database
from cxr_node.store.tables import Case, now

type Source = Literal["device", "caller"]

RECENT_DAYS, BASELINE_DAYS = 7, 56
#: Each as its number of days, and how long ago it ended.
WINDOWS = (RECENT_DAYS, 0), (BASELINE_DAYS, RECENT_DAYS)
FEWEST_CASES = 50
_FEWEST_UNREAD = 3
_MOST_WATCHED = 50
_SCORES_COMPARED = 400
# A shift must be both too large to be chance (p < 0.001) and large enough to matter.
_SIGNIFICANCE, _Z = 0.001, 3.29
_SCORE_SHIFT, _SHARE_SHIFT = 0.15, 0.05
_SHORTEST_SILENCE, _RETIRED = timedelta(hours=1), timedelta(days=90)
_PAUSE_DAYS = 28


@dataclass(frozen=True)
class Sign:
    kind: Literal["drift", "unread", "quiet"]
    source: Source
    name: str | None  #: None for all devices together
    text: str


def signs(db: Database, version: str, findings: tuple[Finding, ...]) -> list[Sign]:
    """Everything that is amiss, given the active version and its findings."""
    by, chests = [CaseCount.device, CaseCount.model_version], CaseCount.status != Status.IGNORED
    with db.read() as session:
        windows = [figures.tallies(session, by, figures.last_days(*w), chests) for w in WINDOWS]
        senders, last = figures.last_received(session, CaseCount.caller), _last_chests(session)
    found = list(_silences(db, "caller", senders))
    # A device that is quiet because its sender is needs no alert of its own.
    quiet = {sign.name for sign in found}
    found += _silences(
        db, "device", {n: at for n, (at, caller) in last.items() if caller not in quiet}
    )

    def shifts(device: str | None) -> Iterator[Sign]:
        recent, baseline = (
            figures.summed({key: t for key, t in each.items() if device in (None, key[0])}, 1)
            for each in windows
        )
        texts = list(_share_shifts(*(sum(w.values(), Tally.of()) for w in (recent, baseline))))
        # Just after a promotion only the version before has both windows, so that one is compared.
        for each in (version, *sorted(recent)):
            counts = recent[each].flagged.of, baseline[each].flagged.of
            if min(counts) >= FEWEST_CASES:
                texts += _score_shifts(db, each, device, findings, counts, figures.today())
                break
        return (Sign("drift", "device", device, text) for text in texts)

    week = figures.summed(windows[0], 0)
    for device in sorted(week, key=lambda each: (-week[each].received, each))[:_MOST_WATCHED]:
        if (count := week[device].failed.of) >= _FEWEST_UNREAD and not week[device].flagged.of:
            text = f"All {count:,} chests of the last {RECENT_DAYS} days failed or were declined."
            found.append(Sign("unread", "device", device, text))
        else:
            found += shifts(device)
    if len(week) > 1 and all(sign.kind == "quiet" for sign in found):
        found += shifts(None)
    return found


def _last_chests(session: Session) -> dict[str, tuple[datetime, str]]:
    """By device, when its last live chest came, and through which sender."""
    at = func.max(CaseCount.last_at)
    query = select(CaseCount.device, at, CaseCount.caller).filter_by(
        span=Span.EVER, backfilled=False
    )
    query = query.where(CaseCount.status != Status.IGNORED)
    rows = session.execute(query.group_by(CaseCount.device, CaseCount.caller).order_by(at))
    return {device: (last, caller) for device, last, caller in rows}


def _silences(db: Database, source: Source, last: dict[str, datetime]) -> Iterator[Sign]:
    """Each is held against its own longest pause, so that nights and weekends raise nothing."""
    silent = [name for name, at in last.items() if _SHORTEST_SILENCE < now() - at < _RETIRED]
    for name in sorted(silent, key=last.__getitem__)[-_MOST_WATCHED:]:
        silence = (now() - last[name]).total_seconds()
        longest = _longest_pause(db, source, name, last[name])
        if longest is not None and silence > 1.5 * longest:
            before = f"its longest pause before was {duration(longest)}"
            yield Sign("quiet", source, name, f"Nothing for {duration(silence)}; {before}.")


@lru_cache(maxsize=4 * _MOST_WATCHED)  # It cannot change until the silence ends.
def _longest_pause(db: Database, source: Source, name: str, last: datetime) -> float | None:
    day = last.astimezone().toordinal()
    query = select(Case.received_at).filter_by(**{source: name}, backfilled=False)
    query = query.where(Case.day.in_(range(day - _PAUSE_DAYS, day + 1)))
    with db.read() as session:
        times = sorted(session.connection().scalars(query))
    if len(times) < FEWEST_CASES or times[-1] - times[0] < timedelta(days=7):
        return None
    return float(max(later - earlier for earlier, later in pairwise(times)).total_seconds())


def _share_shifts(after: Tally, before: Tally) -> Iterator[str]:
    for text, new, old, sign in (
        ("More images fail", after.failed, before.failed, 1),
        ("More images are declined", after.declined, before.declined, 1),
        ("Reviewers agree less often", after.agreement, before.agreement, -1),
    ):
        if _exceeds(*(new, old)[::sign]):
            yield f"{text}: {new.share:.0%} this week, {old.share:.0%} before."


@lru_cache(maxsize=4 * _MOST_WATCHED)  # A new case or a new day changes the arguments.
def _score_shifts(
    db: Database,
    version: str,
    device: str | None,
    findings: tuple[Finding, ...],
    counts: tuple[int, int],
    _today: int,
) -> tuple[str, ...]:
    parents = [each for each in findings if not each.parent]  # Their scores include their kinds'.
    chosen = (
        samples.spread(version, device, figures.days(*window), _SCORES_COMPARED / count)
        for window, count in zip(WINDOWS, counts, strict=True)
    )
    with db.read() as session:
        after, before = (samples.Sample.read(session, i, parents).decide(parents) for i in chosen)
    return tuple(
        f"{each.title} scores have shifted: "
        f"median {np.median(new):.1%} this week, {np.median(old):.1%} before."
        for each in parents
        if _differ(new := after[each.key].shown_scores, old := before[each.key].shown_scores)
    )


def _differ(new: samples.Numbers, old: samples.Numbers) -> bool:
    """The two-sample Kolmogorov-Smirnov test. SciPy's would add a second to start-up."""
    if min(len(new), len(old)) < FEWEST_CASES:
        return False
    new, old = np.sort(new), np.sort(old)
    points = np.concatenate([new, old])
    below = [np.searchsorted(each, points, "right") / len(each) for each in (new, old)]
    by_chance = sqrt(-log(_SIGNIFICANCE / 2) / 2 * (1 / len(new) + 1 / len(old)))
    return bool(np.abs(below[0] - below[1]).max() > max(by_chance, _SCORE_SHIFT))


def _exceeds(high: Proportion, low: Proportion) -> bool:
    if min(high.of, low.of) < FEWEST_CASES:
        return False
    pooled = (high.count + low.count) / (high.of + low.of)
    by_chance = _Z * sqrt(pooled * (1 - pooled) * (1 / high.of + 1 / low.of))
    return high.count / high.of - low.count / low.of > max(by_chance, _SHARE_SHIFT)
