"""The geometry of charts, which templates/charts.html draws as SVG."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from math import floor, log10
from typing import Literal

_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 14, 10, 24


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    tone: str = ""
    text: str = ""
    width: float = 0
    height: float = 0


@dataclass
class Chart:
    """Its methods take x from 0 to 1, and y from 0 to `highest`."""

    highest: float
    unit: Literal["count", "share", "plain"] = "count"
    width: int = 520
    height: int = 190
    legend: dict[str, str] = field(default_factory=dict)  #: names by tone
    bars: list[Mark] = field(default_factory=list)
    dots: list[Mark] = field(default_factory=list)
    rules: list[Mark] = field(default_factory=list)
    lines: list[tuple[str, str]] = field(default_factory=list)  #: tone and points
    x_ticks: list[Mark] = field(default_factory=list)

    def __post_init__(self) -> None:
        least = {"count": 4, "share": 0.04, "plain": 1e-6}[self.unit]
        rough = max(self.highest, least) / 5
        size = 10.0 ** floor(log10(rough))
        step = next(size * each for each in (1, 2, 5, 10) if size * each >= rough * 0.999)
        steps = next(count for count in range(1, 7) if count * step >= rough * 4.999)
        self.highest = steps * step
        pattern = {"count": "{:,.0f}", "share": "{:.0%}", "plain": "{:.3g}"}[self.unit]
        self.y_ticks = [
            Mark(_LEFT, self._y(each * step), text=pattern.format(each * step))
            for each in range(steps + 1)
        ]
        self.right, self.bottom = self._x(1), self._y(0)

    def _x(self, x: float) -> float:
        return round(_LEFT + x * (self.width - _LEFT - _RIGHT), 1)

    def _y(self, y: float) -> float:
        return round(_TOP + (1 - y / self.highest) * (self.height - _TOP - _BOTTOM), 1)

    def bar(self, place: int, of: int, low: float, high: float, tone: str, text: str) -> None:
        """Add a bar from `low` to `high`, at one of so many places."""
        left, right = self._x((place + 0.12) / of), self._x((place + 0.88) / of)
        size = round(right - left, 1), round(self._y(low) - self._y(high), 1)
        if high > low:
            self.bars.append(Mark(left, self._y(high), tone, text, *size))

    def dot(self, x: float, y: float, tone: str, text: str, radius: float = 2.5) -> None:
        """Add a point, with the text that hovering shows."""
        self.dots.append(Mark(self._x(x), self._y(y), tone, text, radius))

    def line(self, points: Sequence[tuple[float, float]], tone: str) -> None:
        """Add a line through these points."""
        self.lines.append((tone, " ".join(f"{self._x(x)},{self._y(y)}" for x, y in points)))

    def rule(self, x: float, text: str) -> None:
        """Add an upright line with a caption."""
        self.rules.append(Mark(self._x(x), _TOP, text=text))

    def label_shares(self) -> None:
        """Mark the x axis from 0 to 100%."""
        self.x_ticks = [Mark(self._x(n / 5), 0, text=f"{n / 5:.0%}") for n in range(6)]

    def label_days(self, days: Sequence[date]) -> None:
        """Mark the x axis with a few of these days, the last among them."""
        for place in range(len(days) - 1, -1, -(len(days) // 5 + 1)):
            self.x_ticks.append(Mark(self._x((place + 0.5) / len(days)), 0, text=_day(days[place])))


def _day(day: date) -> str:
    return f"{day.day} {day:%b}"


def stacked(
    legend: dict[str, str], counts: Mapping[date, Sequence[int]], width: int, height: int
) -> Chart:
    """A bar for each day, in the parts that the legend names."""
    chart = Chart(max(map(sum, counts.values())), width=width, height=height, legend=legend)
    chart.label_days(list(counts))
    for place, (day, parts) in enumerate(counts.items()):
        named = (f"{n:,} {name.lower()}" for n, name in zip(parts, legend.values(), strict=True))
        text, low = f"{_day(day)}: {', '.join(named)}", 0
        for tone, count in zip(legend, parts, strict=True):
            chart.bar(place, len(counts), low, low + count, tone, text)
            low += count
    return chart


def trend(counts: Mapping[date, tuple[int, int]], tone: str) -> Chart:
    """A share over time, from each period's count and total. Empty periods have no point."""
    known = [
        ((place + 0.5) / len(counts), count / of, f"{_day(day)}: {count:,} of {of:,}")
        for place, (day, (count, of)) in enumerate(counts.items())
        if of
    ]
    chart = Chart(max((share for _, share, _ in known), default=1), "share", 340, 170)
    chart.label_days(list(counts))
    chart.line([(x, share) for x, share, _ in known], tone)
    for x, share, text in known:
        chart.dot(x, share, tone, f"{text} ({share:.1%})")
    return chart
