"""What pages and the API accept. A form, a query string and JSON all pass the same checks."""

from datetime import date
from typing import Annotated, Any, Literal, Self, get_origin

from flask import abort, request
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from cxr_node.store.admin_tables import UserRole

LARGEST_ID = 2**62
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
    return values | {name: source.getlist(name) for name in many if source}


def _unknown_keys() -> Literal["forbid", "ignore"]:
    """The API and the exports refuse them, since a mistyped filter would match all."""
    return "forbid" if request.blueprint == "api" or request.path.endswith(".csv") else "ignore"


class Input(BaseModel):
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
    return "; ".join(
        f"{' '.join(map(str, each['loc'][:1]))}: {each['msg'].lower()}" for each in error.errors()
    )


class Reasoned(Input):
    reason: Annotated[Prose, Field(min_length=1)]


class Verdict(Input):
    label: Literal["normal", "pneumonia", "covid19", "none"] | None
    comment: Prose = ""

    @property
    def true_class(self) -> str | None:
        """The label, or None to withdraw it."""
        return None if self.label == "none" else self.label


class Named(Input):
    name: Words


class Grant(Named):
    role: UserRole
    days: Annotated[int, Field(ge=1, le=3650)] = 365
