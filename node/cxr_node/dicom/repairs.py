"""Turning malformed dates, times, ages and sexes into valid values, or into nothing.

A value is repaired only where it has one possible meaning.
"""

import re
from datetime import date

_DATE = re.compile(r"(\d{4})([-./]?)(\d\d)\2(\d\d)", re.ASCII)
_TIME = re.compile(r"([01]\d|2[0-3])(?::?([0-5]\d)(?::?([0-5]\d)(?:(\.\d{1,6})\d*)?)?)?", re.ASCII)
_AGE = re.compile(r"(\d{1,4})(?:[.,]\d+)? ?(?:([DWMY])[A-Z]*)?", re.ASCII)
_UNITS_IN_A_YEAR = {"D": 365.25, "W": 365.25 / 7, "M": 12.0, "Y": 1.0}
_SEXES = {"M": "M", "MALE": "M", "F": "F", "FEMALE": "F", "O": "O", "OTHER": "O"}


def parse_date(value: str) -> date | None:
    """Return the day, if the value is one written year first."""
    match = _DATE.fullmatch(value)
    if not match or not 1800 <= int(match[1]) < 2200:
        return None
    try:
        return date(int(match[1]), int(match[3]), int(match[4]))
    except ValueError:
        return None


def valid_date(value: str) -> str:
    """Return a date as YYYYMMDD, or nothing."""
    day = parse_date(value)
    return f"{day:%Y%m%d}" if day else ""


def valid_time(value: str) -> str:
    """Return a time with no colons, or nothing."""
    match = _TIME.fullmatch(value)
    return "".join(match.groups("")) if match else ""


def valid_age(value: str) -> str:
    """Return an age string such as 056Y. A bare number is taken as years."""
    match = _AGE.fullmatch(value.upper())
    if not match:
        return ""
    count, unit = int(match[1]), match[2] or "Y"
    return f"{count:03}{unit}" if count <= (130 if unit == "Y" else 999) else ""


def age_in_years(value: str) -> float | None:
    """Return an age string's years, with their fraction."""
    age = valid_age(value)
    return int(age[:3]) / _UNITS_IN_A_YEAR[age[3]] if age else None


def valid_sex(value: str) -> str:
    """Return M, F, O or nothing."""
    return _SEXES.get(value.upper(), "")
