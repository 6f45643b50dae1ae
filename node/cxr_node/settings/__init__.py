"""The configuration: a TOML file, overridden key by key from the environment."""

import difflib
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pydantic import (
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from cxr_node.faults import SetupError
from cxr_node.settings.backfill import BackfillSettings
from cxr_node.settings.destinations import Archive, Destination, DicomWeb, Recipient
from cxr_node.settings.fields import Section
from cxr_node.settings.listener import ListenerSettings
from cxr_node.settings.notices import Subscriber, Webhook, Worklist
from cxr_node.settings.web import WebSettings

__all__ = [
    "Archive",
    "Destination",
    "DicomWeb",
    "ListenerSettings",
    "Recipient",
    "Settings",
    "Subscriber",
    "WebSettings",
    "WorkerSettings",
    "load_settings",
]


class WorkerSettings(Section):
    """The [worker] section."""

    threads: PositiveInt = 2
    lease_seconds: PositiveFloat = 15
    sweep_seconds: PositiveFloat = 1
    step_limit_seconds: PositiveFloat = 300
    inference_timeout_seconds: PositiveFloat = 30


class RetentionSettings(Section):
    """The [retention] section."""

    days: PositiveFloat = 30


class Settings(BaseSettings):
    """The whole configuration, checked and frozen."""

    model_config = SettingsConfigDict(
        env_prefix="CXR_TRIAGE_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
    )

    data_dir: Path = Path("~/.local/share/cxr-triage")
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    triton_url: str | None = None
    listener: ListenerSettings = ListenerSettings()
    web: WebSettings = WebSettings()
    worker: WorkerSettings = WorkerSettings()
    retention: RetentionSettings = RetentionSettings()
    backfill: BackfillSettings = BackfillSettings()
    destinations: tuple[Destination, ...] = ()
    dicomweb: tuple[DicomWeb, ...] = ()
    worklists: tuple[Worklist, ...] = ()
    webhooks: tuple[Webhook, ...] = ()

    @property
    def archives(self) -> tuple[Archive, ...]:
        """The destinations that get DICOM objects."""
        return *self.destinations, *self.dicomweb

    @property
    def subscribers(self) -> tuple[Subscriber, ...]:
        """The destinations that get a message for each flagged study."""
        return *self.worklists, *self.webhooks

    @property
    def recipients(self) -> tuple[Recipient, ...]:
        """Every destination, of whatever kind."""
        return *self.archives, *self.subscribers

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Put the environment above the file, and read no other source."""
        return env_settings, init_settings

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().absolute()

    @field_validator("broker_url")
    @classmethod
    def _redis(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("redis://", "rediss://")):
            raise ValueError("must start with redis:// or rediss://")
        return url

    @field_validator("triton_url")
    @classmethod
    def _grpc_address(cls, url: str | None) -> str | None:
        if url and ("/" in url or not url.rpartition(":")[2].isdigit()):
            raise ValueError("must be the host and gRPC port, such as 127.0.0.1:8001")
        return url

    @model_validator(mode="after")
    def _names_are_unique(self) -> Self:
        for name, count in Counter(each.name for each in self.recipients).items():
            if count > 1:
                raise ValueError(
                    f"{count} destinations are named {name!r}; each needs its own name"
                )
        return self

    @model_validator(mode="after")
    def _routes_name_known_callers(self) -> Self:
        for each in self.recipients:
            if unknown := set(each.callers) - set(self.listener.allowed_callers):
                raise ValueError(
                    f"{each.name!r} has the caller {min(unknown)!r}, "
                    "which is not in listener.allowed_callers"
                )
        return self

    @model_validator(mode="after")
    def _backfill_has_its_own_title(self) -> Self:
        if self.backfill.ae_title == self.listener.ae_title:
            raise ValueError("backfill.ae_title must differ from listener.ae_title")
        return self


def load_settings(file: Path | None) -> Settings:
    """Read the settings, or raise a SetupError of one line that names what is wrong."""
    values: dict[str, Any] = {}
    try:
        if file:
            values = tomllib.loads(text := file.read_text("utf-8-sig"))
            if isinstance(folder := values.get("data_dir"), str):
                # Relative to the file, so that the working directory cannot select another store.
                values["data_dir"] = file.parent / Path(folder).expanduser()
        # pydantic would take such a key as an option.
        if private := [key for key in values if key.startswith("_")]:
            raise SetupError(f"{file}: unknown key {private[0]}")
        return Settings(**values)
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SetupError(f"{file} must be saved as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        unseen = "; it has no-break spaces, as from a web page" if "\xa0" in text else ""
        raise SetupError(f"{file} is not valid TOML: {error}{unseen}") from error
    except SettingsError as error:
        raise SetupError(f"{error}: write a list in the environment as JSON") from error
    except ValidationError as error:
        problems = "; ".join(map(_describe, error.errors()))
        raise SetupError(f"{file or 'settings'}: {problems}") from error


def _keys(section: type[Section]) -> Iterator[str]:
    yield from section.model_fields
    for subclass in section.__subclasses__():
        yield from _keys(subclass)


def _describe(error: ErrorDetails) -> str:
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in error["loc"])
    key = key.removeprefix(".")
    if error["type"] == "extra_forbidden":
        known = {*Settings.model_fields, *_keys(Section)}
        typed = str(error["loc"][-1])
        if typed in known:
            return f"{key} is in the wrong section"
        close = difflib.get_close_matches(typed.lower(), known, n=1)
        return f"unknown key {key}" + (f" (did you mean {close[0]}?)" if close else "")
    if error["type"] == "tuple_type":
        return f"{key} must be a list: [...] for values, [[{key}]] for sections"
    message = error["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message
