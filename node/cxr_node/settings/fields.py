"""The kinds of value that several sections share."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


def _ae_title(text: str) -> str:
    title = text.strip()  # PS3.5 6.2: leading and trailing spaces are not significant
    if not (0 < len(title) <= 16 and title.isascii() and title.isprintable()) or "\\" in title:
        raise ValueError("an AE title is 1 to 16 ASCII characters, with no backslash")
    return title


def _host(text: str) -> str:
    host = text.strip()
    if not host or "/" in host or " " in host or host.count(":") == 1:
        raise ValueError("a host is a name or an IP address, with no scheme and no port")
    return host


AETitle = Annotated[str, AfterValidator(_ae_title)]
Host = Annotated[str, AfterValidator(_host)]
Port = Annotated[int, Field(ge=1, le=65535)]
Name = Annotated[str, Field(min_length=1, max_length=64)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)
