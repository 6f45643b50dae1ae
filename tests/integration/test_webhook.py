import base64

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from cxr_node.store.tables import AuditEntry
from tests.support.outbox import couriers, post_flag, wait_for_error
from tests.support.receivers import HttpProxy, WebServer

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()


@pytest.fixture
def server():
    with WebServer() as receiver:
        yield receiver


def announce(site, server, **options):
    site.configure(webhooks=[{"url": f"{server.url}/hook?key=hunter2", "secret": SECRET} | options])
    post_flag(site)
    return couriers(site)


@pytest.mark.parametrize("named", [False, True])
def test_it_is_signed_and_names_the_patient_only_if_told_to(site, server, named):
    with announce(site, server, **{"include_patient_name": True} if named else {}):
        site.wait_until_idle()
    (request,) = server.received
    event = Webhook(SECRET).verify(request.body, dict(request.headers))
    assert (request.path, event["type"]) == ("/hook?key=hunter2", "study.flagged")
    assert event["data"]["accession_number"] == "ACC-0815"
    assert event["data"]["score"] == pytest.approx(0.92)
    assert (b"Irene" in request.body) == named
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(request.body.replace(b"0815", b"0816"), dict(request.headers))


@pytest.mark.parametrize(
    ("answer", "error"),
    [((503, {}, b"Irene"), "HTTP 503"), ((400, {}, b"Irene"), "HTTP 400"), (None, "no answer in")],
)
def test_a_retry_has_the_same_id_and_body_and_no_secret_is_recorded(site, server, answer, error):
    server.answer = answer
    with announce(site, server, timeout_seconds=1):
        wait_for_error(site, error)
        server.answer = (204, {}, b"")
        site.wait_until_idle()
    assert len(server.received) > 1
    assert len({(each.headers["webhook-id"], each.body) for each in server.received}) == 1
    recorded = "".join(entry.details for entry in site.rows(AuditEntry)) + repr(site.settings)
    assert not any(word in recorded for word in ("hunter2", "whsec", "Irene"))


def test_neither_a_redirect_nor_a_proxy_takes_it_elsewhere(site, server, monkeypatch):
    with WebServer() as elsewhere:
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, elsewhere.url)
        monkeypatch.setenv("no_proxy", "")
        server.answer = (307, {"Location": elsewhere.url}, b"")
        with announce(site, server):
            wait_for_error(site, "redirect")
    assert not elsewhere.received


@pytest.mark.parametrize("encrypted", [False, True])
def test_a_configured_proxy_is_used_and_sees_nothing_inside_tls(site, pki, encrypted):
    with WebServer(pki.local if encrypted else None) as server, HttpProxy(server.port) as proxy:
        route = {"host": "127.0.0.1", "port": proxy.port, "username": "node", "password": "open"}
        with announce(site, server, proxy=route, tls=encrypted and {"ca": pki.ca}):
            site.wait_until_idle()
    (seen,), (request,) = proxy.received, server.received
    assert b"Proxy-Authorization: Basic " + base64.b64encode(b"node:open") in seen
    if encrypted:
        assert seen.startswith(f"CONNECT 127.0.0.1:{server.port} ".encode())
        assert b"hunter2" not in seen
        assert "Proxy-Authorization" not in request.headers
    else:
        assert seen.startswith(f"POST {server.url}/hook?key=hunter2 ".encode())


def test_a_proxy_that_refuses_is_named_and_not_gone_around(site, pki):
    with WebServer(pki.local) as server, HttpProxy(server.port) as proxy:
        proxy.refusal = b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n"
        route = {"host": "127.0.0.1", "port": proxy.port}
        with announce(site, server, proxy=route, tls={"ca": pki.ca}):
            wait_for_error(site, "the proxy at 127.0.0.1 answered with HTTP 407")
    assert not server.received


def test_a_certificate_for_another_host_is_refused_unless_that_host_is_named(site, pki):
    with WebServer(pki.elsewhere) as server:
        with announce(site, server, tls={"ca": pki.ca}):
            wait_for_error(site, "mismatch")
        assert not server.received
        with announce(site, server, tls={"ca": pki.ca, "server_name": "pacs.example.org"}):
            site.wait_until_idle()
