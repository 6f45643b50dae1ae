"""Keeping a forgotten --config from making a second, empty node and acting on that."""

from pathlib import Path
from typing import TYPE_CHECKING

from cxr_cli.site import open_site
from cxr_node.faults import SetupError

if TYPE_CHECKING:
    from cxr_node.settings import Settings
    from cxr_node.store import Store


def existing_settings(config: Path | None) -> Settings:
    """The settings, or a SetupError if they name an embedded node that does not exist."""
    from cxr_node.settings import load_settings
    from cxr_node.store.database import SQLITE_FILE

    settings = load_settings(config)
    if settings.database_url is None and not (settings.data_dir / SQLITE_FILE).exists():
        hint = "" if config else "; name its file with --config, or in CXR_TRIAGE_CONFIG"
        raise SetupError(f"there is no node in {settings.data_dir}{hint}")
    return settings


def open_existing_site(config: Path | None) -> tuple[Settings, Store]:
    """A node that a file names may be new, so that it can be prepared before its first start."""
    if config is None:
        existing_settings(config)
    return open_site(config)
