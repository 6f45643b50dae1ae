"""The database and the spool, which together are the node's only state."""

from dataclasses import dataclass, field
from functools import partial

from cxr_node.faults import FailureStreak, SetupError
from cxr_node.settings import Settings
from cxr_node.store import ownership
from cxr_node.store.database import Database
from cxr_node.store.spool import Spool


@dataclass(frozen=True)
class Store:
    db: Database
    spool: Spool
    intake_failures: FailureStreak = field(default_factory=FailureStreak)  # In this process.

    @classmethod
    def open(cls, settings: Settings) -> Store:
        """Open the store, creating it or migrating it to this release if need be."""
        try:
            settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            spool = Spool(settings.data_dir / "spool")
        except OSError as error:
            raise SetupError(
                f"cannot use data_dir {settings.data_dir}: {error.strerror}"
            ) from error
        db = Database(settings)
        db.migrate(partial(ownership.check, data_dir=settings.data_dir))
        return cls(db, spool)
