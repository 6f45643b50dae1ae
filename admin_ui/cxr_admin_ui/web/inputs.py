"""What pages and the API accept. A form, a query string and JSON all pass the same checks."""

from datetime import date
from typing import Annotated, Any, Literal, Self, get_origin

from flask import abort, request
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError
from pydantic_core import ErrorDetails

from cxr_node.store.admin_tables import UserRole

LARGEST_ID = 2**62
# What to say in place of the validation library's own words, by its type of error.
_PROBLEMS = {
    "missing": "is needed",
    "extra_forbidden": "is not known",
    "too_short": "needs at least {min_length} chosen",
    "string_too_short": "must not be empty",
    "string_too_long": "may have at most {max_length} characters",
    "string_pattern_mismatch": "holds a character that is not allowed",
    "greater_than": "must be above {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than": "must be below {lt}",
    "less_than_equal": "must be at most {le}",
    "literal_error": "must be {expected}",
    "enum": "must be {expected}",
    "finite_number": "must be a number",
    "float": "must be a number",
    "int": "must be a whole number",
    "bool": "must be true or false",
    "date": "must be a date, written as YYYY-MM-DD",
    "string": "must be text",
    "value_error": "{error}",
}
_NO_NUL = r"^[^\x00]*$"  # PostgreSQL cannot hold it.

Id = Annotated[int, Field(ge=0, le=LARGEST_ID)]
Day = Annotated[date, Field(ge=date(1971, 1, 1), le=date(2200, 1, 1))]
Share = Annotated[float, Field(ge=0, le=1)]
Words = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256, pattern=_NO_NUL)
]
Prose = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000, pattern=_NO_NUL)]
Password = Annotated[str, StringConstraints(max_length=1024)]


def submitted(model: type[BaseModel]) -> dict[str, Any]:
    """The request's fields. Forms send what was left blank, which counts as left out."""
    if request.method not in ("GET", "HEAD") and request.is_json:
        try:
            body = request.get_json()
        except RecursionError:
            abort(400, "the body is nested too deeply")
        if not isinstance(body, dict):
            abort(400, "the body must be a JSON object")
        return body
    source = request.args if request.method in ("GET", "HEAD") else request.form
    many = {
        name for name, each in model.model_fields.items() if get_origin(each.annotation) is tuple
    }
    values = {name: value for name, value in source.items() if value and name != "csrf_token"}
    # A form with no box ticked chooses none, but a request with no body leaves the defaults.
    return _nested(values) | {name: source.getlist(name) for name in many if source}


def _nested(values: dict[str, str]) -> dict[str, Any]:
    """A form or a query writes {"labels": {"key": value}} as `labels.key=value`."""
    tree: dict[str, Any] = {}
    for name, value in sorted(values.items()):
        *path, last = name.split(".", 2)
        branch = tree
        for part in path:
            if not isinstance(branch := branch.setdefault(part, {}), dict):
                abort(400, f"{part} is given both whole and in parts")
        branch[last] = value
    return tree


def _unknown_keys() -> Literal["forbid", "ignore"]:
    """The API and the exports refuse them, since a mistyped filter would match all."""
    return "forbid" if request.blueprint == "api" or request.path.endswith(".csv") else "ignore"


class Input(BaseModel):
    """The fields of a request, checked."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    @classmethod
    def read(cls) -> Self:
        """From the request's body, or its query if it has none."""
        return cls.model_validate(submitted(cls), extra=_unknown_keys())

    @classmethod
    def read_query(cls) -> Self:
        """From the address alone, where a form carries the list that it came from."""
        values = {name: value for name, value in request.args.items() if value}
        return cls.model_validate(values, extra=_unknown_keys())

    def as_arguments(self, **changes: object) -> dict[str, Any]:
        """For a link to the same thing."""
        return self.model_dump(mode="json", exclude_defaults=True) | changes


def describe(error: ValidationError) -> str:
    """What was wrong with each field, in one line."""
    return "; ".join(map(_problem, error.errors()))


def _problem(error: ErrorDetails) -> str:
    kind = error["type"]
    words = _PROBLEMS.get(kind) or _PROBLEMS.get(kind.partition("_")[0], "is not valid")
    field = ".".join(part for part in error["loc"] if isinstance(part, str))
    return f"{field} {words.format_map(error.get('ctx', {}))}".strip()


class Reasoned(Input):
    reason: Annotated[Prose, Field(min_length=1)]


class Named(Input):
    name: Words


class Grant(Named):
    role: UserRole
    days: Annotated[int, Field(ge=1, le=3650)] = 365
