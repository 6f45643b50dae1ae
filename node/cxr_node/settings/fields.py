"""The kinds of value that several sections share."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, model_validator

from cxr_node.faults import Unavailable


def _ae_title(text: str) -> str:
    title = text.strip()  # PS3.5 6.2: leading and trailing spaces are not significant
    if not (0 < len(title) <= 16 and title.isascii() and title.isprintable()) or "\\" in title:
        raise ValueError("an AE title is 1 to 16 ASCII characters, with no backslash")
    return title


def _host(text: str) -> str:
    host = text.strip()
    if not host or "/" in host or " " in host or host.count(":") == 1:
        raise ValueError("a host is a name or an IP address, with no scheme and no port")
    try:
        host.encode("idna")  # As every look-up will.
    except UnicodeError:
        raise ValueError("is not a valid host name") from None
    return host


def _absolute(path: Path) -> Path:
    if not path.expanduser().is_absolute():
        raise ValueError("must be an absolute path")
    return path.expanduser()


AbsolutePath = Annotated[Path, AfterValidator(_absolute)]
AETitle = Annotated[str, AfterValidator(_ae_title)]
Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[int, Field(ge=1, le=65535)]
Name = Annotated[str, Field(min_length=1, max_length=64)]


class Section(BaseModel):
    """A table of the configuration. It refuses unknown keys, and its errors quote no value."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


class Secret(Section):
    """Written as text, or as `{ file = "..." }`. A file is read at each use, so it can rotate."""

    value: SecretStr | None = None
    file: AbsolutePath | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: object) -> object:
        return {"value": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.value is None) == (self.file is None):
            raise ValueError('must be text, or { file = "..." }')
        return self

    def reveal(self) -> str:
        """Return the text. Raises Unavailable if its file cannot be read."""
        if self.value is not None:
            return self.value.get_secret_value()
        assert self.file
        try:
            return self.file.read_text("utf-8-sig").strip()
        except OSError as error:
            raise Unavailable(f"cannot read {self.file}: {error.strerror}") from error
        except UnicodeDecodeError:
            raise Unavailable(f"{self.file} must be saved as UTF-8") from None
