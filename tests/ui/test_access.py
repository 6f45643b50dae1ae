"""Set-up links, passwords, throttling, sessions, tokens and HTTPS."""

import http.client
import re
import socket
import ssl
from contextlib import suppress
from datetime import timedelta

import pytest
import trustme
from sqlalchemy import update

from cxr_admin_ui.server import serving
from cxr_node.faults import SetupError
from cxr_node.store import users
from cxr_node.store.admin_tables import Credential, Purpose, SignInAttempt, User
from cxr_node.store.tables import AuditEntry, now
from tests.ui.client import PASSWORD, Web, words

OTHER_PASSWORD = "pebble harbour seven"


def choose_password(client, link, password=PASSWORD, **fields):
    return client.submit(link, password=password, **{"again": password} | fields)


def shown_once(page):
    return re.search(r'class="secret">([^<]+)', page.text)[1]


def set_all(web, table, **values):
    with web.db.write() as session:
        session.execute(update(table).values(**values))


def test_the_set_up_link_makes_one_admin_and_nothing_secret_is_stored(stored_web):
    web, client = stored_web, stored_web.stranger()
    assert not web.site.rows(User)
    with web.db.write() as session:
        secret, second = users.set_up_link(session), users.set_up_link(session)
    link = f"/welcome/{secret}"
    assert "12 to 256 characters" in words(choose_password(client, link, "short", name="ada"))
    assert "too repetitive" in words(choose_password(client, link, "ada" * 5, name="ada"))
    assert "passwords differ" in words(choose_password(client, link, name="ada", again="other"))
    assert choose_password(client, link, name="Ada").request.path == "/"
    assert client.get("/users").status_code == 200

    for used in (secret, second):
        assert choose_password(web.stranger(), f"/welcome/{used}", name="eve").status_code == 410
    with web.db.write() as session:
        assert users.set_up_link(session) is None
    (admin,) = web.site.rows(User)
    assert admin.password_hash.startswith("scrypt:")
    stored = [vars(row) for table in (User, Credential, AuditEntry) for row in web.site.rows(table)]
    assert PASSWORD not in str(stored)
    assert not re.search("cxr_[0-9a-f]{48}", str(stored))


def test_guessing_is_throttled_without_locking_the_user_out_elsewhere(stored_web):
    web, guesser = stored_web, stored_web.stranger("192.0.2.1")
    web.user("viewer", "vera")
    assert [guesser.sign_in("vera", "wrong").status_code for _ in range(6)] == [401] * 5 + [429]
    assert guesser.sign_in("VERA ").status_code == 429
    assert not guesser.is_signed_in
    assert web.stranger("192.0.2.2").sign_in("vera").request.path == "/"
    failure = ("anonymous", {"name": "vera", "address": "192.0.2.1"})
    assert web.trail("sign-in failed") == [failure] * 5

    set_all(web, SignInAttempt, at=now() - timedelta(minutes=16))
    assert guesser.sign_in("vera").request.path == "/"


def test_guesses_from_many_addresses_add_up(web):
    web.user("viewer", "vera")
    answers = [web.stranger(f"192.0.2.{n}").sign_in("vera", "wrong") for n in range(26)]
    assert [each.status_code for each in answers] == [401] * 25 + [429]


def test_an_unknown_name_is_answered_like_a_known_one_and_is_not_recorded(web):
    web.user("viewer", "vera")
    known, unknown = (web.stranger().sign_in(name, "wrong") for name in ("vera", PASSWORD))
    assert (known.status_code, words(known)) == (unknown.status_code, words(unknown))
    assert PASSWORD not in str(web.trail("sign-in failed"))


def test_signing_in_leads_back_to_a_page_of_this_site_only(web):
    web.user("viewer", "vera")
    asked = web.stranger().get("/cases?outcome=flagged").location
    landed = web.stranger().submit(asked, name="vera", password=PASSWORD)
    assert landed.request.full_path == "/cases?outcome=flagged"
    for elsewhere in ("//example.org", "https://example.org", "/\\example.org", "/\t/example.org"):
        assert web.user("viewer").get("/login", query_string={"next": elsewhere}).location == "/"


@pytest.mark.parametrize(("column", "minutes"), [("used_at", 31), ("expires_at", 0)])
def test_a_session_expires(web, column, minutes):
    client = web.user("viewer")
    assert client.is_signed_in
    set_all(web, Credential, **{column: now() - timedelta(minutes=minutes)})
    assert not client.is_signed_in


def test_a_page_that_updates_itself_does_not_keep_a_session_alive(web):
    client, earlier = web.user("viewer"), now() - timedelta(minutes=20)
    set_all(web, Credential, used_at=earlier)
    assert client.get("/cases", headers={"X-Refresh": "1"}).status_code == 200
    assert web.site.rows(Credential)[0].used_at == earlier
    client.get("/cases")
    assert web.site.rows(Credential)[0].used_at > earlier


def test_signing_out_ends_a_copy_of_the_cookie_too(web):
    client, copy = web.user("viewer"), web.stranger()
    name = web.app.config["SESSION_COOKIE_NAME"]
    copy.set_cookie(name, client.get_cookie(name).value)
    assert copy.is_signed_in
    client.submit("/logout")
    assert not copy.is_signed_in


def test_a_new_password_needs_the_old_one_and_ends_other_sessions(web):
    here, elsewhere = web.user("viewer"), web.user("viewer")
    refusal = choose_password(here, "/account", OTHER_PASSWORD, current="wrong")
    assert "current password is wrong" in words(refusal)
    choose_password(here, "/account", OTHER_PASSWORD, current=PASSWORD)
    assert (here.is_signed_in, elsewhere.is_signed_in) == (True, False)
    assert elsewhere.sign_in("viewer", OTHER_PASSWORD).request.path == "/"


def test_an_admin_invites_promotes_disables_and_resets_a_user(web):
    admin, rita = web.user("admin"), web.stranger()
    choose_password(rita, shown_once(admin.submit("/users", name="rita", role="viewer")))
    assert rita.get("/labels").status_code == 403
    admin.submit("/users/change", name="rita", do="role", role="reviewer")
    assert rita.get("/labels").status_code == 200
    ((_, change),) = web.trail("user changed")
    assert (change["before"]["role"], change["after"]["role"]) == ("viewer", "reviewer")

    admin.submit("/users/change", name="rita", do="disable")
    assert not rita.is_signed_in
    assert rita.sign_in("rita").status_code == 401
    admin.submit("/users/change", name="rita", do="enable")
    link = shown_once(admin.submit("/users/change", name="rita", do="reset"))
    assert rita.sign_in("rita").status_code == 401
    assert choose_password(rita, link).request.path == "/"
    assert (
        "another admin" in words(admin.submit("/users/change", name="admin", do="disable")).lower()
    )


def test_a_token_works_until_it_is_revoked_or_expires(web):
    admin = web.user("admin")
    first, second = (
        web.program(token=shown_once(admin.submit("/tokens", name=name, role="viewer")))
        for name in ("first", "second")
    )
    assert first.get("/api/status").status_code == 200
    admin.submit("/tokens/revoke", name="first")
    assert [each.get("/api/status").status_code for each in (first, second)] == [401, 200]
    link = shown_once(admin.submit("/users", name="rita", role="admin"))
    assert web.program(token=link.rpartition("/")[2]).get("/api/status").status_code == 401
    set_all(web, Credential, expires_at=now())
    assert second.get("/api/status").status_code == 401


def test_users_and_tokens_are_managed_from_the_command_line(web):
    def run(*arguments, **options):
        return web.site.cli("users", *arguments, **options)

    run("add", "ada", "--role", "admin", "--password-stdin", input=f"{PASSWORD}\n", check=True)
    assert web.stranger().sign_in("ada").request.path == "/"
    refusal = run("change", "ada", "--disable")
    assert (refusal.returncode, "the only admin" in refusal.stderr) == (1, True)
    script = web.program(token=run("token", "script").stdout.strip())
    assert script.get("/api/cases").status_code == 200
    assert re.findall(r"^\S+ +\w+", run("list").stdout, re.MULTILINE) == [
        f"{'user:ada':32} admin",
        f"{'token:script':32} viewer",
    ]


def test_https_is_a_matter_of_configuration(web, tmp_path):
    site, authority, trust = web.site, trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    pem = tmp_path / "web.pem"
    site.configure(web={"certificate": pem})
    pem.write_text("not a certificate")
    with pytest.raises(SetupError, match="not a PEM"), serving(site.settings, site.store):
        pass
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    address = "127.0.0.1", site.web_port

    def get():
        connection = http.client.HTTPSConnection(*address, context=trust, timeout=60)
        connection.request("GET", "/login", headers={"Connection": "close"})
        return connection.getresponse()

    with serving(site.settings, site.store), socket.create_connection(address):  # It says nothing.
        with socket.create_connection(address, 60) as plain:
            plain.sendall(b"GET /login HTTP/1.0\r\n\r\n")
            with suppress(ConnectionResetError):
                assert b"200 OK" not in plain.recv(100)
        answer = get()
    assert answer.status == 200
    assert "max-age" in answer.headers["Strict-Transport-Security"]
    assert {"Secure", "HttpOnly", "SameSite=Lax"} <= set(answer.headers["Set-Cookie"].split("; "))


@pytest.mark.parametrize(("proxied", "recorded"), [(False, "127.0.0.1"), (True, "192.0.2.7")])
def test_a_forwarded_address_is_believed_only_behind_a_proxy(web, proxied, recorded):
    web.user("viewer")
    web.site.configure(web={"behind_proxy": proxied})
    client = Web(web.site).stranger()
    client.environ_base["HTTP_X_FORWARDED_FOR"] = "192.0.2.7"
    client.sign_in("viewer")
    assert web.trail("signed in")[-1][1] == {"address": recorded}


def test_an_invitation_shows_when_it_has_expired_and_disabling_asks_first(web):
    admin = web.user("admin")
    page = words(admin.submit("/users", name="rita", role="reviewer"))
    assert ("No password yet" in page, "Disable rita?" in page) == (True, True)
    with web.db.write() as session:
        session.execute(update(Credential).filter_by(purpose=Purpose.LINK).values(expires_at=now()))
    assert "rita Reviewer Link expired" in words(admin.get("/users"))
