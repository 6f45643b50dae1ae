"""Long work in the web server shares Python's interpreter lock with triage, so it steps aside."""

from time import sleep

from sqlalchemy import select

from cxr_node.store.database import Database
from cxr_node.store.tables import Case, Job, Priority

_PAUSE_SECONDS = 0.5


class Pacer:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._newest: int | None = None

    def give_way(self) -> None:
        """Call between short pieces of work. It pauses if live images are coming or waiting."""
        newest = select(Case.id).order_by(Case.id.desc()).limit(1).scalar_subquery()
        live = select(Job.id).where(Job.priority < Priority.BACKGROUND, Job.error.is_(None))
        with self._db.read() as session:
            case, waiting = session.execute(select(newest, live.exists())).one()
        if waiting or self._newest not in (None, case):
            sleep(_PAUSE_SECONDS)
        self._newest = case
