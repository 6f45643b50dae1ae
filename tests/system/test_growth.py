"""A study costs the database no more for the cases that it already holds.

STORED_CASES=1000000 runs this at full size.
"""

import os
from contextlib import contextmanager
from datetime import timedelta

import psycopg
from prometheus_client import generate_latest
from sqlalchemy import Text, case, cast, event, insert, literal, select, text

from cxr_admin_ui.monitoring import samples
from cxr_models.findings import Threshold
from cxr_node.store import policies, retention
from cxr_node.store.tables import (
    AuditEntry,
    Case,
    Delivery,
    HeatMaps,
    Result,
    Score,
    UtcDateTime,
    now,
)
from cxr_worker.monitoring import health
from cxr_worker.monitoring.metrics import NodeCollector
from cxr_worker.service import receiving, working
from cxr_worker.versions.registry import Registry
from tests.support.node import Site
from tests.support.pacs import send
from tests.support.processes import wait_until
from tests.support.radiographs import radiograph
from tests.support.receivers import Ris
from tests.ui.client import Web

STORED = int(os.environ.get("STORED_CASES", 20_000))
OLD = 5000  # Reading one case takes several steps, so no page can have read them all.
GROWING = (Case, Score, HeatMaps, Result, Delivery, AuditEntry)


def store_copies(store):
    """Copy the first row of each table. Half of the cases are past retention, and expired."""
    numbers = select(literal(1).label("n")).cte(recursive=True)
    numbers = numbers.union_all(select(numbers.c.n + 1).where(numbers.c.n < STORED))
    n, own = numbers.c.n, cast(numbers.c.n, Text)
    long_ago, lately = (literal(now() - timedelta(days), UtcDateTime) for days in (400, 3))
    when = case((n % 2 == 0, long_ago), else_=lately)
    file = case((n % 2 == 1, literal(f"{now() - timedelta(3):%Y-%m-%d}/") + own))
    changed = {
        **dict.fromkeys(("id", "case_id", "result_id"), -n),
        **dict.fromkeys(("sop_instance_uid", "picture_hash", "study_uid", "study_key"), own),
        **dict.fromkeys(("received_at", "finished_at", "created_at", "delivered_at", "at"), when),
        **dict.fromkeys(("image", "file"), file),
        "data": literal(b""),
        "message": literal(b""),
    }
    with store.db.write() as session:
        if not store.db.is_sqlite:
            session.connection().connection.driver_connection.deadline = None
            session.execute(text("SET LOCAL statement_timeout=0"))
            # Counting the copies one by one would rewrite one row as often in one transaction.
            session.execute(text("SET LOCAL session_replication_role=replica"))
        for table in (each.__table__ for each in GROWING):
            first = select(table).limit(1).subquery()
            values = [changed.get(column.name, column) for column in first.c]
            copies = select(*values).select_from(numbers.join(first, literal(True)))
            session.execute(insert(table).from_select(table.c, copies))
        if not store.db.is_sqlite:
            session.execute(text("ANALYZE"))  # As autovacuum would. Nothing analyses SQLite.


@contextmanager
def sqlite_steps(site):
    """Count the instructions of SQLite's virtual machine. Each row that it visits takes several."""
    cost = {"steps": 0}

    def count():
        cost["steps"] += 1

    @event.listens_for(site.store.db.engine, "checkout")
    def watch(connection, *_):
        connection.set_progress_handler(count, 1)

    yield cost
    event.remove(site.store.db.engine, "checkout", watch)
    site.store.db.engine.dispose()


@contextmanager
def postgresql_rows(site):
    """Count the rows and index entries that PostgreSQL reads from the tables that grow."""
    others = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"
    reads = """SELECT relname, seq_tup_read FROM pg_stat_user_tables WHERE relname = ANY(%(of)s)
        UNION ALL
        SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes WHERE relname = ANY(%(of)s)"""

    def total():
        site.store.db.engine.dispose()  # A backend reports its counts as it ends.
        with psycopg.connect(site.settings.database_url.get_secret_value(), autocommit=True) as db:
            wait_until(lambda: not db.execute(others).fetchone()[0], "the other backends to end")
            return dict(db.execute(reads, {"of": [each.__tablename__ for each in GROWING]}))

    cost, before = {}, total()
    yield cost
    cost |= {name: count - before[name] for name, count in total().items()}


def test_no_query_of_a_study_or_a_scrape_reads_the_stored_cases(stored_site, pacs):
    site, store = stored_site, stored_site.store
    with store.db.write() as session:
        flag_all = dict.fromkeys(policies.current(session).thresholds, Threshold.at(0))
        policies.change(session, "someone", "changed", "a test", thresholds=flag_all)

    def one_study():
        image = radiograph()
        with working(site.settings, store) as wake, receiving(site.settings, store, wake):
            assert send(site.port, image, image) == [0x0000] * 2
            pacs.assert_one_set_each([image])
            site.wait_until_idle()
        health.problems(store)
        generate_latest(NodeCollector(site.settings, store))
        retention.expire(store, site.settings.retention.days)

    with Ris() as ris:
        site.configure(worklists=[ris.worklist])
        one_study()
        store_copies(store)
        with (sqlite_steps if store.db.is_sqlite else postgresql_rows)(site) as cost:
            one_study()
        assert len(ris.received) == 2
    print(f"{sum(cost.values())} with {STORED} cases stored")
    assert 0 < sum(cost.values()) < STORED / 2, cost


def test_no_page_reads_the_cases_of_earlier_days(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "SAMPLE_SIZE", 2)
    web = Web(site := Site(tmp_path))
    Registry(site.settings, site.store).initialise()
    web.add_cases(
        [{"score": 0.9, "label": "normal", "patient_name": "Doe^Jane"}, {"score": 0.9}] * 26
    )
    program, last_year = web.program(), f"{now() - timedelta(365):%Y-%m-%d}"
    filters = ("", "outcome=failed", "reviewed=agreed", "search=doe", f"since={last_year}")
    paths = ["/", "/monitoring?period=year", "/thresholds", "/cases/30"]
    paths += [f"/cases?{each}" for each in filters]

    def steps():
        with sqlite_steps(site) as cost:
            assert {program.get(path).status_code for path in paths} == {200}
        return cost["steps"]

    before = steps()
    old = {"caller": "PACS", "sop_class_uid": "", "sop_instance_uid": "", "status": "analysed"}
    old |= {"flagged": False, "model_version": web.policy.model_version}
    with site.store.db.write() as session:
        session.execute(
            insert(Case),
            [
                old | {"content_hash": str(n), "received_at": now() - timedelta(100 + n % 10)}
                for n in range(OLD)
            ],
        )
    assert steps() - before < OLD
