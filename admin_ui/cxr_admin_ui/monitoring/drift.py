"""Signs that images have changed or stopped coming. docs/admin-ui.md states each rule."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log, sqrt

import numpy as np

from cxr_admin_ui.cases.case_index import CaseIndex, Column, Facts
from cxr_admin_ui.monitoring.figures import Proportion, last_days, tally, today
from cxr_admin_ui.web.formats import duration
from cxr_node.status import Status
from cxr_node.store.tables import now

RECENT_DAYS, BASELINE_DAYS = 7, 56
FEWEST_CASES = 50
_MOST_WATCHED = 50
# A shift must be both too large to be chance (p < 0.001) and large enough to matter.
_SIGNIFICANCE, _Z = 0.001, 3.29
_SCORE_SHIFT, _SHARE_SHIFT = 0.15, 0.05
_HOUR, _DAY = 3600, 86400


@dataclass(frozen=True)
class Sign:
    kind: str  #: "drift" or "quiet"
    source: str  #: "device", "sender" or, for all together, ""
    name: str
    text: str


def signs(index: CaseIndex, version: str) -> list[Sign]:
    facts = last_days(index.facts(), RECENT_DAYS + BASELINE_DAYS)
    chests = facts[~facts.are(Status.IGNORED)]
    place = index.place(version)
    found = []
    for sender in _busiest(facts.sender):
        if text := _silence(facts.received[facts.sender == sender]):
            found.append(Sign("quiet", "sender", index.names[sender], text))
    devices = _busiest(chests.device)
    for device in devices:
        own, name = chests[chests.device == device], index.names[device]
        found += [Sign("drift", "device", name, text) for text in _shifts(own, place)]
        quiet_senders = {index.place(sign.name) for sign in found if sign.source == "sender"}
        if own.sender[-1] not in quiet_senders and (text := _silence(own.received)):
            found.append(Sign("quiet", "device", name, text))
    if not any(sign.kind == "drift" for sign in found):
        found += [Sign("drift", "", "", text) for text in _shifts(chests, place)]
    return found


def _busiest(column: Column) -> list[int]:
    counts = np.bincount(column)
    ranked = np.argsort(-counts)[:_MOST_WATCHED]
    return [int(place) for place in ranked if counts[place] >= FEWEST_CASES]


def _silence(received: Column) -> str | None:
    """Against its own longest pause, so that nights and weekends raise nothing."""
    times = np.sort(received).astype(np.float64)
    times = times[times >= times[-1] - 28 * _DAY]
    if len(times) < FEWEST_CASES or times[-1] - times[0] < 7 * _DAY:
        return None
    silence, longest = now().timestamp() - times[-1], float(np.diff(times).max())
    if not max(1.5 * longest, _HOUR) < silence < 14 * _DAY:
        return None
    return f"Nothing for {duration(silence)}; its longest pause before was {duration(longest)}."


def _shifts(facts: Facts, version: int) -> Iterator[str]:
    facts = facts[facts.version == version]
    lately = facts.day > today() - RECENT_DAYS
    recent, baseline = facts[lately], facts[~lately]
    new, old = recent.score[recent.analysed], baseline.score[baseline.analysed]
    if _scores_differ(new, old):
        medians = f"{np.median(new):.1%} this week, {np.median(old):.1%} before"
        yield f"Scores have shifted: median {medians}."
    after, before = tally(recent), tally(baseline)
    if _exceeds(after.declined, before.declined):
        shares = f"{after.declined.share:.0%} this week, {before.declined.share:.0%} before"
        yield f"More images are declined: {shares}."
    if _exceeds(before.agreement, after.agreement):
        shares = f"{after.agreement.share:.0%} this week, {before.agreement.share:.0%} before"
        yield f"Reviewers agree less often: {shares}."


def _scores_differ(new: Column, old: Column) -> bool:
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
