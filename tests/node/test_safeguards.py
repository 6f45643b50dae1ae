"""A node whose database, data folder, clock or certificate is wrong says so, and loses nothing."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from prometheus_client import generate_latest
from sqlalchemy import delete, inspect, text

from cxr_cli.site import open_site
from cxr_node.faults import SetupError, Unavailable
from cxr_node.receiving.listener import listening
from cxr_node.store import Store, audit, ownership, tables
from cxr_node.store.backup import back_up
from cxr_node.store.database import SQLITE_FILE, Database
from cxr_node.store.leases import Leases
from cxr_node.store.locks import same_destinations
from cxr_node.store.tables import Case, Job, Priority, now
from cxr_worker.monitoring import health
from cxr_worker.monitoring.doctor import examine
from cxr_worker.monitoring.metrics import NodeCollector
from cxr_worker.service import receiving
from tests.support.cases import add_case
from tests.support.node import Site
from tests.support.outbox import couriers, post
from tests.support.pacs import send
from tests.support.processes import free_port, wait_until
from tests.support.radiographs import radiograph
from tests.ui.client import Web


@pytest.fixture
def site(site, monkeypatch):
    monkeypatch.setattr("cxr_node.logs.configure_logging", lambda: None)
    return site


@pytest.fixture
def installed(site):
    open_site(site.config_file)[1].db.engine.dispose()
    return site


def alerts(site):
    return {
        each["title"]: each["text"]
        for each in Web(site).program().get("/api/status").json["alerts"]
    }


def failed_checks(site):
    return {check.subject: check.detail for check in examine(site.settings) if not check.passed}


@pytest.mark.parametrize("marked", [True, False])  # Release 0.1.0 left no marker.
def test_an_empty_database_is_refused_and_left_empty(stored_site, request, marked):
    site = stored_site
    image = site.store.spool.path(add_case(site.store, labels={"effusion": "absent"}).image)
    if marked:
        with site.store.db.read() as session:
            ownership.mark(session, site.settings.data_dir)
    site.store.db.engine.dispose()
    if site.store.db.is_sqlite:
        (site.settings.data_dir / SQLITE_FILE).write_bytes(b"")
    else:
        site.configure(database_url=request.getfixturevalue("postgresql").new_database())
    for _ in range(2):
        with pytest.raises(SetupError, match="the database is empty"):
            Store.open(site.settings)
    assert inspect(Database(site.settings).engine).get_table_names() == []
    assert image.exists()


def test_a_database_whose_cases_were_deleted_is_refused(installed):
    case = add_case(installed.store)
    with installed.store.db.write() as session:
        audit.record(session, "PACS", "received", case.id)
        session.execute(delete(Case))
    with pytest.raises(SetupError, match="the database is empty"):
        Store.open(installed.settings)


def test_the_database_of_another_node_is_refused(installed, tmp_path_factory):
    other = Site(tmp_path_factory.mktemp("other"))
    open_site(other.config_file)[1].db.engine.dispose()
    shutil.copy(other.settings.data_dir / SQLITE_FILE, installed.settings.data_dir)
    with pytest.raises(SetupError, match="another node"):
        Store.open(installed.settings)


@pytest.mark.parametrize(
    "change", [{"port": 104}, {"ae_title": "OTHER"}, {"name": "other"}, {"objects": ["sr"]}]
)
def test_processes_must_agree_on_destinations_until_all_have_stopped(site, pacs, change):
    def settings(**keys):
        site.configure(destinations=[pacs.destination | keys])
        return site.settings

    site.settings.data_dir.mkdir()
    with (
        same_destinations(settings()),
        same_destinations(settings(timeout_seconds=5)),
        pytest.raises(SetupError, match="other destinations"),
        same_destinations(settings(**change)),
    ):
        pass
    with same_destinations(settings(**change)):
        pass


def test_a_spool_that_takes_no_file_is_not_ready(installed):
    # A file in place of today's folder stops root too, as permissions would not.
    (installed.store.spool.root / f"{now():%Y-%m-%d}").touch()
    with receiving(installed.settings, installed.store):
        assert send(installed.port, radiograph()) == [0xA700]
        wait_until(lambda: "spool" in health.problems(installed.store)["listener"], "a heartbeat")
        assert "listener" in Web(installed).stranger().get("/readyz").json["failing"]
        assert "Cannot write to the spool" in alerts(installed)["Listener is failing"]
    assert "cannot write to the spool" in failed_checks(installed)["disk"]


def test_a_listener_that_keeps_refusing_for_any_reason_is_unwell_until_it_accepts(installed):
    def run(statement):
        with installed.store.db.write() as session:
            session.execute(text(statement))

    check = health.listener_check(installed.settings, installed.store)
    run("CREATE TRIGGER broken BEFORE INSERT ON cases BEGIN SELECT RAISE(ABORT, 'no'); END")
    with listening(installed.settings, installed.store, lambda: None):
        assert 0x0000 not in send(installed.port, *(radiograph() for _ in range(3)))
        with pytest.raises(Unavailable, match="images are being refused"):
            check()
        run("DROP TRIGGER broken")
        assert send(installed.port, radiograph()) == [0x0000]
        check()


@pytest.mark.parametrize("table", ["cases", "deliveries"])
def test_a_corrupt_table_shows_everywhere(installed, table, tmp_path):
    site, store = installed, installed.store
    post(site)
    with store.db.read() as session:
        page = session.scalar(text(f"SELECT rootpage FROM sqlite_master WHERE name = '{table}'"))
        size = session.scalar(text("PRAGMA page_size"))
    store.db.engine.dispose()
    with (site.settings.data_dir / SQLITE_FILE).open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)
    assert "damaged" in health.problems(store)["database"]
    assert "cxr_triage_ready 0.0" in generate_latest(NodeCollector(site.settings, store)).decode()
    assert "damaged" in failed_checks(site)["database"]
    with pytest.raises(SetupError, match="damaged"):
        back_up(site.settings, store, tmp_path / "backup")


@pytest.mark.parametrize("days", [-1, 10, 100])
def test_a_certificate_is_warned_of_before_it_expires_and_fails_after(installed, tmp_path, days):
    dates = {"not_before": now() - timedelta(365), "not_after": now() + timedelta(days)}
    issued = trustme.CA().issue_cert("127.0.0.1", **dates)
    issued.private_key_and_cert_chain_pem.write_to_path(file := tmp_path / "node.pem")
    installed.configure(listener={"tls": {"certificate": file, "port": free_port()}})
    assert ("Renew a certificate" in alerts(installed)) == (days < 30)
    if days < 0:
        assert "expired on" in failed_checks(installed)["listener.tls.certificate"]
        with pytest.raises(Unavailable, match="expired on"):
            health.listener_check(installed.settings, installed.store)()


def test_work_from_before_the_clock_was_set_back_is_due_at_once(stored_site, pacs, monkeypatch):
    class Tomorrow(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(UTC) + timedelta(days=1)

    site = stored_site
    with monkeypatch.context() as clock:
        clock.setattr(tables, "datetime", Tomorrow)
        flagged = post(site, priority=Priority.FLAGGED)
        add_case(site.store, queued=True)
    assert "clock was set back" in alerts(site)["Results are not reaching pacs"]
    held_back = post(site, due_at=now() + timedelta(hours=1))
    with Leases(site.store.db, site.settings.worker).renewal, couriers(site):
        pacs.wait_for([flagged], each=1)
    assert site.rows(Job)[0].due_at <= now()
    assert not pacs.results(held_back)


@pytest.mark.parametrize("depth", [2000, 500_000])
def test_deeply_nested_json_is_a_bad_request(installed, depth):
    body = '{"reason":' + "[" * depth + "]" * depth + "}"
    answer = (
        Web(installed).program().post("/api/policy", data=body, content_type="application/json")
    )
    assert answer.status_code == 400
