import subprocess
import sys

import pytest
from prometheus_client import generate_latest

from cxr_node.faults import SetupError
from cxr_node.settings import load_settings
from cxr_worker.monitoring.doctor import examine
from cxr_worker.monitoring.metrics import NodeCollector
from tests.support.outbox import post_flag
from tests.support.receivers import Ris, WebServer


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[[destinations]]\n[[worklists]]\nname = 'pacs'", "named 'pacs'"),
        ("[[destinations]]\ncallers = ['NORTH']", "not in listener.allowed_callers"),
        ("[[destinations]]\ntls = {cert = '/a'}", "unknown key destinations[1].tls.cert"),
        ("[[destinations]]\ntls = {ca = 'ca.pem'}", "absolute path"),
        ("[listener]\nallowed_addresses = []", "listener.allowed_addresses"),
        ("[listener]\nallowed_addresses = ['pacs']", "listener.allowed_addresses[1]"),
        ("[listener.tls]", "listener.tls.certificate"),
        ("[[worklists]]\nsending_facility = 'A|B'", "worklists[1].sending_facility"),
        ("[[worklists]]\ncharacter_set = 'latin1'", "8859/1"),
        ("[[webhooks]]\nurl = 'https://a'\nsecret = 'hunter2'", "openssl rand"),
        ("[[dicomweb]]\nurl = 'https://me:hunter2@a'", "no user name"),
        ("[[dicomweb]]\nurl = 'https://a:hunter2'", "not a URL"),
        ("[[dicomweb]]\nurl = 'a/hunter2'", "must start with https://"),
        ("[[dicomweb]]\nurl = 'http://a'\ntls = true", "tls needs"),
        ("[[dicomweb]]\nurl = 'https://a'\npassword = 'hunter2'", "username and password"),
        ("[backfill]\nae_title = 'CXR_TRIAGE'", "must differ"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_quoted(tmp_path, text, named):
    (file := tmp_path / "node.toml").write_text(text)
    with pytest.raises(SetupError) as raised:
        load_settings(file)
    assert named in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_doctor_and_the_metrics_cover_every_kind_of_destination(site, pacs, pki):
    with Ris() as ris, WebServer(pki.forged) as web:
        site.configure(
            destinations=[pacs.destination | {"commitment": True}],
            worklists=[ris.worklist],
            webhooks=[{"url": web.url, "secret": "A" * 32, "tls": {"ca": pki.ca}}],
        )
        post_flag(site)
        checks = {check.subject: check for check in examine(site.settings)}
    assert not ris.received
    assert checks["database"].passed
    assert checks["destination ris"].passed
    assert checks["destination pacs"].detail == "does not offer Storage Commitment"
    assert "not trusted" in checks["destination webhook"].detail
    metrics = generate_latest(NodeCollector(site.settings, site.store)).decode()
    assert 'cxr_triage_outbox{destination="ris"} 1.0' in metrics
    assert 'cxr_triage_outbox{destination="webhook"} 1.0' in metrics


def test_a_node_with_only_a_pacs_loads_no_other_protocol():
    code = "import sys, cxr_worker.service, cxr_worker.analysis.analyst; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"cxr_node.delivery.stow", "cxr_node.delivery.web", "cxr_node.delivery.mllp"} & set(
        loaded
    )
