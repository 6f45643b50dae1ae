import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from pynetdicom import evt

from cxr_models.findings import Presence, Threshold
from cxr_node.dicom.sop_classes import RESULT_CLASSES
from cxr_node.network.negotiation import PUSH_MODEL
from cxr_node.store import policies, reviews
from cxr_node.store.admin_tables import JobKind, JobState, ModelJob, ModelJobEvent
from cxr_node.store.tables import AuditEntry, Job, ValidationRecord
from cxr_worker.service import receiving, working
from cxr_worker.versions.registry import Registry
from tests.support.node import Site
from tests.support.pacs import Pacs, send
from tests.support.processes import wait_until
from tests.support.radiographs import radiograph
from tests.support.receivers import Ris, WebServer
from tests.ui.client import CALLER, MARKUP, Web


def _copy_of(original, folder, **config):
    """Far quicker than making another. Model versions never change, so they are shared."""
    site, data = Site(folder, **config), original.settings.data_dir
    shutil.copytree(data, site.settings.data_dir, ignore=shutil.ignore_patterns("models"))
    (site.settings.data_dir / "models").symlink_to(data / "models")
    return site


@pytest.fixture(scope="session")
def new_site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("new"))
    Registry(site.settings, site.store).initialise()
    site.store.db.engine.dispose()
    return site


@pytest.fixture
def web(new_site, tmp_path_factory):
    """The UI of a node that has had no image."""
    return Web(_copy_of(new_site, tmp_path_factory.mktemp("web")))


@pytest.fixture
def stored_web(stored_site):
    """`web`, once on each database."""
    return Web(stored_site)


@pytest.fixture(scope="session")
def peers():
    """Every kind of destination. The vault never commits, and the DICOMweb server is down."""
    vault = Pacs("vault", classes=[*RESULT_CLASSES.values(), PUSH_MODEL])
    vault.handlers.append((evt.EVT_N_ACTION, lambda _: (0x0000, None)))
    with ExitStack() as stack:
        pacs, _, ris, hook, cloud = map(
            stack.enter_context, (Pacs(), vault, Ris(), WebServer(), WebServer())
        )
        cloud.answer = (503, {}, b"")
        config = {
            "listener": {"allowed_callers": [CALLER]},
            "destinations": [pacs.destination, vault.destination | {"commitment": True}],
            "dicomweb": [{"name": "cloud", "url": cloud.url, "objects": ["text_sr"]}],
            "worklists": [ris.worklist | {"character_set": "8859/1"}],
            "webhooks": [{"url": hook.url, "secret": "A" * 32, "include_patient_name": True}],
        }
        yield SimpleNamespace(pacs=pacs, ris=ris, hook=hook, config=config)


@pytest.fixture(scope="session")
def used_site(tmp_path_factory, new_site, peers):
    site = _copy_of(new_site, tmp_path_factory.mktemp("used"), **peers.config)
    with site.store.db.write() as session:
        first = policies.current(session)
        version, flags_all = first.model_version, {"pneumonia": Threshold.at(0)}
        policies.change(session, "test", "changed", MARKUP, thresholds=first.thresholds | flags_all)
    chest = radiograph(
        SpecificCharacterSet="ISO_IR 100",
        PatientName=f"{MARKUP}^Zoë",
        PatientID=f"+{MARKUP}",
        AccessionNumber="=1+1<script>",
        Manufacturer=f"@{MARKUP}",
    )
    lateral = radiograph(PatientName="=HYPERLINK(A1)", PatientID="-2+3", ViewPosition="LL")

    def has_settled():
        actions = [entry.action for entry in site.rows(AuditEntry)]
        return actions.count("delivered") == 6 and "delivery failed" in actions

    with working(site.settings, site.store) as wake, receiving(site.settings, site.store, wake):
        assert send(site.port, chest, lateral, caller=CALLER) == [0x0000, 0x0000]
        wait_until(lambda: not site.rows(Job) and has_settled(), "the results")
    (site.settings.data_dir / "report").mkdir()
    (site.settings.data_dir / "report" / "report.html").write_text("<p>A report</p>")
    with site.store.db.write() as session:
        findings = Registry(site.settings, site.store).findings(version)
        reviews.review(session, "test", 1, {"covid19": Presence.PRESENT}, MARKUP, findings)
        checked = {"model_version": version, "passed": False, "summary": MARKUP, "folder": "report"}
        failed = {"kind": JobKind.TRAINING, "state": JobState.FAILED, "outcome": MARKUP}
        job = ModelJob(actor="test", request={"version": version, "dataset": MARKUP}, **failed)
        session.add_all([ValidationRecord(**checked), job])
        session.flush()
        session.add(ModelJobEvent(job_id=job.id, text=MARKUP))
    site.store.db.engine.dispose()
    return site


@pytest.fixture
def used(used_site, peers, tmp_path):
    """The UI of a node that has a row of every kind, with markup and formulas in all its text.

    Case 1 is a flagged chest, whose results have gone to `peers`, and case 2 is a lateral.
    """
    return Web(_copy_of(used_site, tmp_path, **peers.config))
