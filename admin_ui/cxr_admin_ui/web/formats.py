"""How values are written on pages. Times are in the server's zone."""

import json
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime
from typing import Any

from cxr_admin_ui.web import documented
from cxr_node.results import wording
from cxr_node.store.tables import now

NOTHING = "\N{EN DASH}"
_KINDS = {"sr": "Report", "text_sr": "Text report", "heatmap": "Heatmap", "hl7": "HL7 message"}
_UNITS = ((2 * 86400, 86400, "days"), (7200, 3600, "h"), (120, 60, "min"), (10, 1, "s"))


def duration(seconds: float | None) -> str:
    """A length of time, in the unit that suits it."""
    if seconds is None:
        return NOTHING
    for least, size, unit in _UNITS:
        if seconds >= least:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"


def ago(moment: datetime | None) -> str:
    """How long ago a moment was."""
    if moment is None:
        return "never"
    seconds = (now() - moment).total_seconds()
    return "just now" if seconds < 10 else f"{duration(seconds)} ago"


def local(moment: datetime | None, pattern: str = "%Y-%m-%d %H:%M") -> str:
    """A moment in the server's zone."""
    return moment.astimezone().strftime(pattern) if moment else NOTHING


def zone() -> str:
    """The name of the server's zone."""
    return now().astimezone().tzname() or "local time"


def day_name(moment: datetime) -> str:
    """A day as a heading, such as Today or Monday with its date."""
    day: date = moment.astimezone().date()
    age = (now().astimezone().date() - day).days
    return {0: "Today", 1: "Yesterday"}.get(age, f"{day:%A}") + f", {day.day} {day:%B %Y}"


def percent(share: float | None, decimals: int = 1) -> str:
    """A share from 0 to 1 as a percentage."""
    return NOTHING if share is None else f"{share:.{decimals}%}"


def threshold(share: float) -> str:
    """A threshold as a percentage, with the second decimal only if it has one."""
    return percent(share, 1 if round(share, 3) == round(share, 4) else 2)


def labels(stated: Mapping[str, str | None], titles: Mapping[str, str]) -> str:
    """Labels by finding, in one line."""
    groups: dict[str, list[str]] = {"present": [], "uncertain": [], "absent": [], "withdrawn": []}
    for key, presence in stated.items():
        groups[presence or "withdrawn"].append(titles.get(key, key))
    said = (f"{name.capitalize()}: {', '.join(own)}." for name, own in groups.items() if own)
    return " ".join(said) or "No label changed."


def person(name: str) -> str:
    """DICOM's Family^Given^Middle (PS3.5 6.2), in each script that it was given in."""

    def one_script(group: str) -> str:
        family, *rest = group.split("^")
        return ", ".join(filter(None, (family, " ".join(filter(None, rest[:2])))))

    return " \N{MIDDLE DOT} ".join(filter(None, map(one_script, name.split("=")))) or "No name"


def age(years: float | None) -> str:
    """An age in years or, under two, in months."""
    if years is None:
        return ""
    return f"{int(years)} y" if years >= 2 else f"{int(years * 12)} mo"


def sentence(text: str) -> str:
    """A message with a capital and a full stop."""
    return text[:1].upper() + text[1:] + ("" if text.endswith((".", "?")) else ".")


def details(text: str) -> list[tuple[str, str]]:
    """An audit entry's details, with `before` and `after` as what changed between them."""
    try:
        values = documented.with_one_score(dict(json.loads(text)))
        before, after = (dict(_leaves(values.pop(name, {}))) for name in ("before", "after"))
    except TypeError, ValueError, AttributeError:  # Tampered with, so all the more worth showing.
        return [("", text)]
    changes = {
        name: f"{_plain(before.get(name))} \N{RIGHTWARDS ARROW} {_plain(after.get(name))}"
        for name in after | before
        if before and before.get(name) != after.get(name)
    }
    shown = (changes or after) | {name: each for name, each in values.items() if each is not None}
    return [(name.replace("_", " "), _plain(value)) for name, value in shown.items()]


def _leaves(tree: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name} ")
        else:
            yield prefix + name, value


def _plain(value: object) -> str:
    match value:
        case None:
            return "none"
        case bool():
            return "yes" if value else "no"
        case float():
            return f"{value:.4g}"
        case list() if len(value) > 8:
            return f"{_plain(value[:8])} and {len(value) - 8} more"
        case list():
            return ", ".join(map(_plain, value))
        case dict():
            return ", ".join(f"{name} {_plain(each)}" for name, each in value.items()) or "none"
    return str(value)


FILTERS: dict[str, Callable[..., Any]] = {
    **{
        each.__name__: each
        for each in (duration, ago, local, day_name, percent, person, age, sentence, details)
    },
    "actor": lambda actor: actor.removeprefix("user:"),
    "number": "{:,}".format,
    "score": wording.percent,
    "headline": wording.headline,
    "model_name": wording.model_name,
    "zone_of": wording.zone_of,
    "not_excluded": wording.not_excluded,
    "threshold": threshold,
    "labels": labels,
    "kind_name": lambda kind: _KINDS.get(kind, kind.capitalize()),
    "dicom_date": lambda text: f"{text[:4]}-{text[4:6]}-{text[6:]}" if text else NOTHING,
}
