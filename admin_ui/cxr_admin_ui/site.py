"""The node that the application looks after, as every view reaches it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from flask import abort, current_app
from sqlalchemy.orm import Session
from werkzeug.local import LocalProxy

from cxr_models.findings import Finding
from cxr_node.faults import SetupError
from cxr_node.settings import Settings
from cxr_node.store import Store, policies
from cxr_node.store.database import Database
from cxr_worker.versions.registry import Registry


@dataclass(frozen=True)
class Site:
    settings: Settings
    store: Store
    registry: Registry
    wake_jobs: Callable[[], None]

    @classmethod
    def of(
        cls, settings: Settings, store: Store, wake_jobs: Callable[[], None] = lambda: None
    ) -> Site:
        """`wake_jobs` tells the job runner that there is work."""
        return cls(settings, store, Registry(settings, store), wake_jobs)

    @property
    def db(self) -> Database:
        """The node's database."""
        return self.store.db

    def known_findings(self) -> tuple[Finding, ...]:
        """What can be labelled: the active version's findings, then those of the other versions."""
        with self.db.read() as session:
            active = policies.current(session).model_version
        known: dict[str, Finding] = {}
        for version in (active, *reversed(self.registry.ids())):
            with suppress(SetupError):  # A damaged version must not take every page with it.
                for finding in self.registry.findings(version):
                    known.setdefault(finding.key, finding)
        return tuple(known.values())


site = cast(Site, LocalProxy(lambda: current_app.extensions["site"]))


def found[Row](session: Session, table: type[Row], key: int) -> Row:
    """The row with this id, or a 404."""
    return session.get(table, key) or abort(404)
