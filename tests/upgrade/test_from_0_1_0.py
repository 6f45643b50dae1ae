"""A site that release 0.1.0 made opens whole, on SQLite and on PostgreSQL.

history.py tells what happened at the site, and seen.json is what 0.1.0 itself answered about it.
"""

import csv
import hashlib
import html
import io
import json
import tarfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
from alembic import command
from alembic.config import Config
from pydicom import dcmread
from sqlalchemy import MetaData, create_engine, make_url, select

from tests.support.node import Site
from tests.support.pacs import Pacs
from tests.support.processes import wait_until
from tests.support.receivers import Ris
from tests.upgrade.observing import KEEP_FILES, Browser

FIXTURE = Path(__file__).with_name("site-0.1.0")
SEEN = json.loads((FIXTURE / "seen.json").read_text())
CASES = SEEN["cases"]

pytestmark = pytest.mark.filterwarnings("ignore:Skipped unsupported reflection")  # Of an index.


def copy_rows(file, url):
    """Give an empty PostgreSQL database the schema of 0.1.0, and the rows of a SQLite file."""
    address = make_url(url).set(
        drivername="postgresql+psycopg", query={"options": "-ctimezone=UTC"}
    )
    engines = create_engine(f"sqlite:///{file}"), create_engine(address)
    with engines[0].connect() as source, engines[1].begin() as target:
        config = Config(attributes={"connection": target})
        config.set_main_option("script_location", "cxr_node.store:migrations")
        command.upgrade(config, "0003")
        old, new = MetaData(), MetaData()
        old.reflect(source)
        new.reflect(target)
        assert old.tables.keys() == new.tables.keys()
        for table in new.sorted_tables:
            if target.execute(select(table)).first():  # The migrations put a first row in a few.
                target.execute(table.delete())
            for row in source.execute(select(old.tables[table.name])).mappings():
                # Left out, a JSON column is NULL, and not JSON's null.
                target.execute(table.insert(), {k: v for k, v in row.items() if v is not None})
            if (key := table.autoincrement_column) is not None:
                sequence = f"pg_get_serial_sequence('{table.name}', '{key.name}')"
                target.exec_driver_sql(
                    f"SELECT setval({sequence}, max({key.name})) FROM {table.name}"
                )
    for engine in engines:
        engine.dispose()


def unpack(request, folder, **config):
    """The site, on the database that `request.param` names."""
    with tarfile.open(FIXTURE / "data.tar.xz") as archive:
        archive.extractall(folder, filter="tar")
    site = Site(folder, retention=KEEP_FILES, **config)
    if request.param == "postgresql":
        url = request.getfixturevalue("postgresql").new_database()
        copy_rows(folder / "data" / "cxr-triage.db", url)
        for file in folder.glob("data/cxr-triage.db*"):
            file.unlink()
        site.configure(database_url=url)
    return site


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def node(request, tmp_path_factory):
    """The site under today's web process. No worker runs, so it stays as 0.1.0 left it."""
    folder = tmp_path_factory.mktemp("upgraded")
    with ExitStack() as stack:
        pacs, ris = stack.enter_context(Pacs()), stack.enter_context(Ris())
        site = unpack(request, folder, destinations=[pacs.destination], worklists=[ris.worklist])
        stack.enter_context(site.process("web"))
        api, browser = (stack.enter_context(Browser(site, each)) for each in (SEEN["token"], None))
        browser.sign_in("rita")
        yield SimpleNamespace(site=site, pacs=pacs, ris=ris, api=api, browser=browser)


def assert_holds(now, then, where, tolerance=1e-9):
    """Each field has the value that it had. There may be new ones."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{where}: {key} is gone"
            assert_holds(now[key], value, f"{where}: {key}", tolerance)
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{where}[{index}]", tolerance)
    else:
        assert now == (pytest.approx(then, abs=tolerance) if isinstance(then, float) else then), (
            where
        )


def case(node, name):
    return node.api.get(f"/api/cases/{CASES[name]}").json()


def test_the_api_gives_every_answer_that_it_gave(node):
    for route, answer in SEEN["answers"].items():
        assert_holds(node.api.get(route).json(), answer, route)


def test_each_kind_of_case_keeps_its_outcome_and_label(node):
    rows = csv.DictReader(io.StringIO(node.api.get("/cases.csv").content.decode("utf-8-sig")))
    by_id = {int(row["id"]): (row["status"], row["finding"], row["label"]) for row in rows}
    assert {name: by_id[number] for name, number in CASES.items()} == {
        "unflagged": ("analysed", "none", "normal"),
        "flagged": ("analysed", "pneumonia", "pneumonia"),
        "covid19": ("analysed", "covid19", "covid19"),
        "child": ("analysed", "pneumonia", ""),
        "declined": ("declined", "", ""),
        "ignored": ("ignored", "", ""),
        "missed": ("analysed", "none", "pneumonia"),
        "withdrawn version": ("analysed", "covid19", ""),
        "undelivered": ("analysed", "pneumonia", ""),
        "queued": ("queued", "", ""),
    }


def test_the_versions_keep_their_ids_and_validations(node):
    versions = {each["id"]: each for each in node.api.get("/api/models").json()["versions"]}
    for old in SEEN["versions"]:
        kept = {key: value for key, value in old.items() if key != "added"}  # A folder's time.
        assert_holds(versions[old["id"]], kept, old["id"])


def test_results_and_heat_maps_are_the_same(node):
    for path, digest in SEEN["files"].items():
        assert node.browser.digest(path) == digest, path
    for path, centre in SEEN["heat"].items():
        assert node.browser.centre_of_heat(path) == pytest.approx(centre, abs=0.02), path


def test_the_pages_show_the_history(node):
    admin = Browser(node.site)
    admin.sign_in("ada")
    pages = {f"/cases/{number}": [f"ACC-{number}"] for number in CASES.values()} | {
        f"/cases/{CASES['flagged']}": ["PCR negative; Müller's <second> opinion"],
        "/thresholds": ["Too many flags", "Tuned for the new version", "Worse"],
        "/models": [each["id"] for each in SEEN["versions"]],
        "/users": ["rita", "victor", "script"],
    }
    others = ["/", "/cases", "/monitoring", "/audit", "/jobs/1", "/models/reports/1.html"]
    for path, texts in (pages | {path: [] for path in others}).items():
        page = html.unescape(admin.get(path).text)
        assert [text for text in texts if text not in page] == [], path


def test_users_and_the_audit_chain_are_intact(node):
    assert node.site.cli("users", "list").stdout.split() == SEEN["users"].split()
    verified = node.site.cli("audit", "verify", "--anchor", SEEN["anchor"])
    assert verified.returncode == 0, verified.stderr
    entries = node.api.get("/api/audit").json()["entries"]
    assert_holds(entries[-len(SEEN["trail"]) :], SEEN["trail"], "the trail")


def test_unfinished_work_is_finished_and_the_promotion_can_be_rolled_back(node):
    """The last test of a site, since it changes it."""

    def is_finished(name):
        states = {each["state"] for each in case(node, name)["deliveries"]}
        return states == {"delivered"}

    with node.site.process("work"):
        wait_until(lambda: is_finished("undelivered") and is_finished("queued"), "the deliveries")

    waited = SEEN["answers"][f"/api/cases/{CASES['undelivered']}"]
    assert SEEN["message"].encode() in node.ris.received
    sent = {each.SOPInstanceUID: each for each in node.pacs.received}
    built = [path for path in SEEN["files"] if path.startswith(f"/cases/{waited['id']}/")]
    assert len(built) == 2
    for path in built:
        content = node.browser.get(path).content
        assert hashlib.sha256(content).hexdigest() == SEEN["files"][path]
        stored = dcmread(io.BytesIO(content), stop_before_pixels=True)
        assert list(sent[stored.SOPInstanceUID]) == list(stored)
    resent = {each.AccessionNumber for each in node.pacs.received}
    assert resent == {f"ACC-{CASES[name]}" for name in ("undelivered", "queued")}

    # The version in force is still the site's, and reads as it did.
    fields = "model_version", "finding", "pneumonia_score", "covid19_score", "model_scores"
    reading = {name: SEEN["once_analysed"][name] for name in fields}
    assert_holds(case(node, "queued"), reading, "the queued case", tolerance=0.005)

    rollback = {"reason": "A test", "withdraws": reading["model_version"]}
    node.api.post("/api/models/rollback", json=rollback)
    before = {
        "model_version": SEEN["first_version"],
        "flag_threshold": 0.42,
        "covid19_threshold": 1,
    }
    assert_holds(node.api.get("/api/policy").json(), before, "the policy")
