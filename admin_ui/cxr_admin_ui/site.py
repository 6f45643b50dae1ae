"""The node that the application looks after, as every view reaches it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, cast

from flask import abort, current_app
from sqlalchemy.orm import Session
from werkzeug.local import LocalProxy

from cxr_admin_ui.cases.case_index import CaseIndex
from cxr_node.settings import Settings
from cxr_node.store import Store
from cxr_node.store.database import Database
from cxr_worker.versions.registry import Registry

Row = TypeVar("Row")


@dataclass(frozen=True)
class Site:
    settings: Settings
    store: Store
    index: CaseIndex
    registry: Registry
    wake_jobs: Callable[[], None]

    @classmethod
    def of(
        cls, settings: Settings, store: Store, wake_jobs: Callable[[], None] = lambda: None
    ) -> Site:
        index = CaseIndex(store.db, settings.data_dir / ".case-index")
        return cls(settings, store, index, Registry(settings, store), wake_jobs)

    @property
    def db(self) -> Database:
        return self.store.db


site = cast(Site, LocalProxy(lambda: current_app.extensions["site"]))


def found[Row](session: Session, table: type[Row], key: int) -> Row:
    return session.get(table, key) or abort(404)
