"""The commands that run and look after a node."""

import gc
import logging
import os
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from cxr_cli.existing_site import existing_settings
from cxr_cli.site import ConfigFile, open_site

log = logging.getLogger(__name__)


def serve(config: ConfigFile = None) -> None:
    """Run the whole node in this process."""
    stop, site = stop_on_signal(), open_site(config)
    from cxr_admin_ui.server import serving
    from cxr_node.receiving.listener import check_port
    from cxr_node.store.locks import same_destinations, sole_server
    from cxr_worker.service import receiving, working

    with sole_server(site[0]), same_destinations(site[0]):
        check_port(site[0].listener)
        with serving(*site), working(*site) as wake, receiving(*site, wake):
            run_until(stop)


def listen(config: ConfigFile = None) -> None:
    """Run only the DICOM listener."""
    stop, site = stop_on_signal(), open_site(config)
    from cxr_node.store.locks import same_destinations
    from cxr_worker.service import receiving

    with same_destinations(site[0]), receiving(*site):
        run_until(stop)


def work(config: ConfigFile = None) -> None:
    """Run only a worker, which analyses images and delivers results."""
    stop, site = stop_on_signal(), open_site(config)
    from cxr_node.store.locks import same_destinations
    from cxr_worker.service import working

    with same_destinations(site[0]), working(*site):
        run_until(stop)


def web(config: ConfigFile = None) -> None:
    """Run only the web server."""
    stop, site = stop_on_signal(), open_site(config)
    from cxr_admin_ui.server import serving
    from cxr_node.store.locks import same_destinations

    with same_destinations(site[0]), serving(*site):
        run_until(stop)


def doctor(config: ConfigFile = None) -> None:
    """Check the config, disk, database, inference, processes, certificates and destinations."""
    from cxr_node.logs import configure_logging
    from cxr_node.settings import load_settings

    settings = load_settings(config) if config else existing_settings(config)
    configure_logging()
    from cxr_worker.monitoring.doctor import examine

    healthy = True
    for check in examine(settings):
        passed = ("warn", "yellow") if check.warning else ("ok  ", "green")
        mark, colour = passed if check.passed else ("FAIL", "red")
        typer.echo(f"{typer.style(mark, fg=colour)} {check.subject}: {check.detail}")
        healthy &= check.passed
    raise typer.Exit(0 if healthy else 1)


def health(
    role: Literal["listener", "worker", "web", "trainer"], config: ConfigFile = None
) -> None:
    """Exit with 0 if this host runs a sound process in this role. For container health checks."""
    from cxr_node.store.database import Database
    from cxr_worker.monitoring.health import Role, check_this_host

    check_this_host(Database(existing_settings(config)), Role(role))


def backup(
    folder: Annotated[
        Path, typer.Argument(help="A new folder, which can later serve as data_dir.")
    ],
    config: ConfigFile = None,
) -> None:
    """Copy the database, images, results and model versions, while the node runs.

    The copy is checked, and the exit status is 1 if anything in it is damaged.
    """
    from cxr_node.store.backup import back_up
    from cxr_worker.versions.registry import Registry

    existing_settings(config)  # Else an empty node would be made, and backed up.
    settings, store = open_site(config)
    back_up(settings, store, folder)
    copied = Registry(settings.model_copy(update={"data_dir": folder}), store)
    for version_id in copied.ids():
        copied.open(version_id)
    typer.echo(f"backed up to {folder}")


def stop_on_signal() -> Callable[[], object]:
    """Return a function that waits for SIGTERM or SIGINT, counting from now."""
    # A signal may land on any thread, and would then not wake a main thread that waits on a lock.
    heard, told = os.pipe()
    os.set_blocking(told, False)
    signal.set_wakeup_fd(told, warn_on_full_buffer=False)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    return partial(os.read, heard, 1)


def run_until(stop: Callable[[], object]) -> None:
    """Announce that the process is running, and wait to be stopped."""
    gc.freeze()  # What start-up loaded stays, and full collections need not walk it again.
    log.info("cxr-triage is running")
    stop()
    log.info("finishing the work in hand")
