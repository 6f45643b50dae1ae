"""Opening the node that a command acts on."""

import getpass
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from cxr_node.settings import Settings
    from cxr_node.store import Store

ConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", envvar="CXR_TRIAGE_CONFIG", help="The node's TOML file."
    ),
]
Data = Annotated[
    Path | None,
    typer.Argument(
        help="A CSV of paths and labels, or class folders. [default: the node's labelled cases]"
    ),
]


def open_site(config: Path | None) -> tuple[Settings, Store]:
    """Load the settings and open the store, installing the node if it is new."""
    from cxr_node.logs import configure_logging
    from cxr_node.settings import load_settings

    settings = load_settings(config)
    configure_logging()

    from cxr_node.store import Store, ownership
    from cxr_worker.versions.registry import Registry

    store = Store.open(settings)
    Registry(settings, store).initialise()
    with store.db.read() as session:
        ownership.mark(session, settings.data_dir)
    return settings, store


def actor() -> str:
    """Who the audit trail credits with a command."""
    try:
        return f"shell:{getpass.getuser()}"
    except KeyError, OSError:  # A container may run under a number that has no name.
        return f"shell:{os.getuid()}"
