"""Each of these runs on SQLite and on PostgreSQL."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psutil
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import delete, text, update
from sqlalchemy.exc import DatabaseError

import cxr_node.store.admin_tables
import cxr_node.store.case_counts
import cxr_node.store.refusals  # noqa: F401
from cxr_node.dicom.encoding import file_start
from cxr_node.faults import SetupError, Unavailable
from cxr_node.settings import WorkerSettings
from cxr_node.status import Status
from cxr_node.store import Store, audit, database, integrity, retention
from cxr_node.store.backup import POSTGRESQL_DUMP
from cxr_node.store.leases import Leases, still_held
from cxr_node.store.tables import AuditEntry, Case, Delivery, Job, Priority, Table, now
from cxr_worker.versions.registry import Registry
from tests.support.cases import add_case, add_delivery
from tests.support.node import Site
from tests.support.processes import wait_until
from tests.support.programs import require


@pytest.fixture
def store(stored_site):
    return stored_site.store


def test_the_migrations_build_the_tables_that_the_code_describes(store):
    with store.db.read() as session:
        assert (
            compare_metadata(MigrationContext.configure(session.connection()), Table.metadata) == []
        )


def test_a_database_from_a_later_release_is_refused(stored_site, store):
    with store.db.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="later release"):
        Store.open(stored_site.settings)


def test_a_failed_transaction_leaves_nothing(stored_site, store):
    before = len(stored_site.rows(AuditEntry))

    def fail():
        with store.db.write() as session:
            audit.record(session, "someone", "something")
            raise RuntimeError

    with pytest.raises(RuntimeError):
        fail()
    assert len(stored_site.rows(AuditEntry)) == before


def test_a_frozen_postgresql_is_given_up_on(site, postgresql, monkeypatch):
    monkeypatch.setattr(database, "_TIMEOUT_SECONDS", 1)
    site.configure(database_url=postgresql.new_database())
    db = database.Database(site.settings)
    with db.read() as session:
        backend = psutil.Process(session.scalar(text("SELECT pg_backend_pid()")))

    def ask():
        with db.read() as session:
            session.connection()
            backend.suspend()
            session.execute(text("SELECT 1"))

    try:
        with pytest.raises(Unavailable, match="does not answer"):
            ask()
    finally:
        backend.resume()
    with db.read() as session:
        assert session.scalar(text("SELECT 1")) == 1


def test_workers_that_claim_at_once_never_share_a_job(stored_site, store):
    cases = [add_case(store, queued=True, image=None).id for _ in range(40)]

    def drain(_):
        leases, taken = (
            Leases(Store.open(stored_site.settings).db, WorkerSettings(lease_seconds=600)),
            [],
        )
        while True:
            with leases.claim(Job) as job:
                if job is None:
                    return taken
                taken.append(job.case_id)

    with ThreadPoolExecutor(4) as pool:
        assert sorted(case for taken in pool.map(drain, range(4)) for case in taken) == cases


def test_an_abandoned_lease_passes_on_and_its_first_holder_cannot_commit(store):
    add_case(store, queued=True)
    leases = Leases(store.db, WorkerSettings())
    with leases.claim(Job) as first, store.db.write() as session:
        session.execute(update(Job).values(due_at=now()))
    with leases.claim(Job) as second, store.db.write() as session:
        assert (second.id, second.attempts) == (first.id, 2)
        assert still_held(session, first) is None
        assert still_held(session, second) is not None


def test_a_lease_is_renewed_while_its_work_goes_on(stored_site, store):
    add_case(store, queued=True)
    leases = Leases(store.db, WorkerSettings(lease_seconds=0.4))
    with leases.renewal, leases.claim(Job) as job:
        wait_until(lambda: stored_site.rows(Job)[0].due_at > job.due_at, "a renewal")
        assert stored_site.rows(Job)[0].lease == job.lease


def test_flagged_results_are_claimed_first(store):
    case = add_case(store)
    add_delivery(store, case)
    flagged = add_delivery(store, case, priority=Priority.FLAGGED)
    with Leases(store.db, WorkerSettings()).claim(Delivery) as first:
        assert first.id == flagged.id


def test_concurrent_writers_keep_one_audit_chain(stored_site, store):
    def write(number):
        with store.db.write(durable=False) as session:
            audit.record(session, "someone", "something", number=number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(40)))
    previous = ""
    for number, entry in enumerate(stored_site.rows(AuditEntry), 1):
        fields = (entry.at, entry.actor, entry.action, entry.case_id, entry.details)
        previous = audit.entry_hash(previous, number, *fields)
        assert entry.hash == previous
    assert number > 40


@pytest.mark.parametrize("change", [update(AuditEntry).values(actor="x"), delete(AuditEntry)])
def test_the_audit_trail_refuses_changes(store, change):
    with pytest.raises(DatabaseError, match="append-only"), store.db.write() as session:
        session.execute(change)


def test_retention_removes_only_old_finished_unlabelled_images(stored_site, store):
    long_ago = now() - timedelta(days=40)
    folder = store.spool.root / f"{long_ago:%Y-%m-%d}"
    folder.mkdir()

    def old(name, **fields):
        (folder / f"{name}.dcm").touch()
        return add_case(store, image=f"{folder.name}/{name}.dcm", received_at=long_ago, **fields)

    delivered = add_delivery(store, old("delivered"))
    with store.db.write() as session:
        session.execute(update(Delivery).values(due_at=None, delivered_at=long_ago))
    add_delivery(store, old("undelivered"))
    old("labelled", labels={"effusion": "uncertain"})
    old("queued", queued=True)
    old("quarantined", status=Status.QUARANTINED)
    (folder / "orphan.dcm").touch()
    recent, entries = add_case(store), len(stored_site.rows(AuditEntry))

    while retention.expire(store, days=30):
        pass

    assert {path.stem for path in folder.iterdir()} == {
        "undelivered",
        "labelled",
        "queued",
        "quarantined",
    }
    assert store.spool.path(recent.image).exists()
    assert not store.spool.path(delivered.result.file).exists()
    assert [case.image is None for case in stored_site.rows(Case)] == [True] + [False] * 5
    assert len(stored_site.rows(AuditEntry)) == entries + 1


def test_a_backup_restores_whole(stored_site, store, tmp_path, request):
    content, digest = file_start("1.2", "1.2.3", "1.2.4") + b"pixels", integrity.hash_of(b"pixels")
    case = add_case(
        store, queued=True, content=content, content_hash=digest, patient_name="Müßig^Zoé"
    )
    version = Registry(stored_site.settings, store).active().id
    backup = tmp_path / "backup"
    assert stored_site.cli("backup", backup).returncode == 0
    shutil.rmtree(stored_site.settings.data_dir)

    restored = Site(tmp_path, data_dir=backup)
    if not store.db.is_sqlite:
        url = request.getfixturevalue("postgresql").new_database()
        subprocess.run(
            [require("pg_restore"), "--dbname", url, backup / POSTGRESQL_DUMP], check=True
        )
        restored.configure(database_url=url)
    (found,) = restored.rows(Case)
    assert found.patient_name == case.patient_name
    assert restored.store.spool.path(found.image).read_bytes() == content
    assert restored.unfinished() == 1
    assert Registry(restored.settings, restored.store).active().id == version
