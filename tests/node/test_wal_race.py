import pytest
from sqlalchemy import event

from cxr_node.faults import Unavailable
from cxr_node.store import audit, database, wal_race


@pytest.mark.parametrize("affected", [True, False])
def test_on_an_older_sqlite_nobody_writes_between_a_commit_and_its_checkpoint(
    site, monkeypatch, affected
):
    ours, outcomes = site.store.db, []
    monkeypatch.setattr(wal_race, "AFFECTED", affected)
    monkeypatch.setattr(database, "_TIMEOUT_SECONDS", 0.1)
    theirs = database.Database(site.settings)  # As in another process, it shares no thread lock.

    def intrude(_=None):
        try:
            with theirs.write() as session:
                audit.record(session, "them", "wrote")
            outcomes.append("wrote")
        except Unavailable:
            outcomes.append("kept out")

    with ours.write() as session:
        audit.record(session, "us", "wrote")
        event.listen(session, "after_commit", intrude)  # SQLite's own lock is gone by then.
    intrude()
    assert outcomes == ["kept out" if affected else "wrote", "wrote"]
