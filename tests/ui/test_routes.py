"""Every route, for every role; and text that must stay text on all of them."""

import io
import re
from itertools import product

import pytest
from markupsafe import escape

from cxr_node.store.tables import AuditEntry, Result
from tests.support.processes import ROOT
from tests.ui.client import MARKUP, table

ROLES = [None, "viewer", "reviewer", "admin"]
# Written out, so that a route which is added or opened up has to be thought about twice.
LEAST_ROLE = {
    None: """
        GET /healthz, GET /readyz, GET /static/<filename>, GET /login, POST /login,
        GET /welcome/<secret>, POST /welcome/<secret>""",
    "viewer": """
        GET /, GET /session, GET /account, POST /account, POST /logout, GET /metrics,
        GET /cases, POST /cases, GET /cases/<case_id>, GET /cases/<case_id>/picture.png,
        GET /cases/<case_id>/heat/<name>.png, GET /cases/<case_id>/results/<result_id>,
        GET /cases/<case_id>/results/<result_id>.png, GET /monitoring, GET /thresholds,
        GET /models, GET /jobs/<job_id>, GET /api/status, GET /api/cases,
        GET /api/cases/<case_id>, GET /api/policy, GET /api/policy/preview, GET /api/models,
        GET /api/jobs/<job_id>""",
    "reviewer": """
        GET /cases.csv, GET /labels, POST /labels, POST /cases/<case_id>/review,
        GET /cases/<case_id>/results/<result_id>.dcm, GET /models/reports/<validation_id>.<form>,
        POST /api/cases/<case_id>/review, POST /api/labels""",
    "admin": """
        POST /cases/<case_id>/<what>, POST /thresholds, POST /thresholds/<policy_id>/revert,
        POST /models/<version_id>/promote, POST /models/rollback, POST /jobs/<kind>,
        POST /jobs/<job_id>/cancel, GET /audit, GET /audit.csv, POST /audit/verify, GET /users,
        POST /users, GET /users/change, POST /users/change, GET /tokens, POST /tokens,
        POST /tokens/revoke, POST /api/cases/<case_id>/<what>, POST /api/policy,
        POST /api/models/<version_id>/promote, POST /api/models/rollback, POST /api/jobs/<kind>,
        POST /api/jobs/<job_id>/cancel, GET /api/audit""",
}
ROUTES = {each.strip(): role for role, text in LEAST_ROLE.items() for each in text.split(",")}
OF_PEOPLE_ONLY = {"GET /account", "POST /account", "POST /logout"}


def requests(web):
    """Each route, with the method and a path that names rows which exist."""
    (heatmap,) = web.site.rows(Result, Result.kind == "heatmap")
    values = {"result_id": heatmap.id, "name": "ensemble", "filename": "pages.js", "form": "html"}
    values |= {"what": "resend", "kind": "validation", "version_id": web.policy.model_version}
    for route in ROUTES:
        yield route, *re.sub(r"<(\w+)>", lambda m: str(values.get(m[1], 1)), route).split()


def test_the_table_above_has_every_route(web):
    served = {
        f"{method} {re.sub(r'<[^>]*:', '<', rule.rule)}"
        for rule in web.app.url_map.iter_rules()
        for method in rule.methods - {"HEAD", "OPTIONS"}
    }
    assert served == set(ROUTES)


@pytest.mark.parametrize(
    ("kind", "role"),
    [("stranger", None), *((kind, role) for kind in ("user", "program") for role in ROLES[1:])],
)
def test_every_route_admits_its_roles_and_no_other(used, kind, role):
    for route, method, path in requests(used):
        client = getattr(used, kind)(role) if role else used.stranger()
        entries = len(used.site.rows(AuditEntry))
        if method == "POST" and kind != "program":
            response = client.submit(path)
        else:
            response = client.open(path, method=method, follow_redirects=True)
        first = (*response.history, response)[0]
        turned_away = ROUTES[route] and not role and (first.location or "").startswith("/login")
        refused = first.status_code in (401, 403) or turned_away
        allowed = ROLES.index(role) >= ROLES.index(ROUTES[route])
        allowed &= not (kind == "program" and route in OF_PEOPLE_ONLY)
        assert bool(refused) != allowed, (route, first.status)
        assert "default-src 'none'" in first.headers["Content-Security-Policy"]
        if not allowed:
            assert len(used.site.rows(AuditEntry)) == entries, route
            assert "alert(1)" not in response.text, route
        elif method == "GET":
            expected = {"/readyz": 503, "/welcome/1": 410, "/session": 204}.get(path, 200)
            assert response.status_code == expected, route
            assert path.startswith("/static") or response.headers["Cache-Control"] == "no-store"
        else:
            assert response.status_code < 500, route


def test_no_form_is_taken_without_its_csrf_token(used):
    admin = used.user("admin")
    admin.get("/account")
    entries = len(used.site.rows(AuditEntry))
    foreign = re.search(r'csrf_token" value="([^"]+)', used.stranger().get("/login").text)[1]
    for route, method, path in requests(used):
        for form in ({}, {"csrf_token": foreign}) if method == "POST" else ():
            response = admin.post(path, data=form)
            assert (response.status_code, "had expired" in response.text) == (400, True), route
    assert len(used.site.rows(AuditEntry)) == entries


def test_markup_stays_text_on_every_page(used):
    admin, marked = used.user("admin"), set()
    paths = [path for _, method, path in requests(used) if method == "GET"]
    paths += [f"/cases/1/results/{result.id}" for result in used.site.rows(Result)]
    paths += ["/cases/2", "/thresholds?rows.<script>.flag=<script>", "/cases/<script>"]
    paths += [f"/{each}={MARKUP}" for each in ("cases?sender", "audit?text", "monitoring?device")]
    pages = [admin.get(path, follow_redirects=True) for path in paths]
    pages.append(admin.submit("/cases", search=MARKUP))
    pages.append(used.stranger().sign_in(MARKUP))
    for content in (f"accession,label\n<script>,{label}" for label in ("normal", "<script>")):
        pages.append(admin.submit("/labels", file=(io.BytesIO(content.encode()), "labels.csv")))
    used.program().post("/api/cases/1/review", json={"label": None})  # Onto the overview.
    pages.append(admin.get("/"))
    for page in pages:
        assert page.headers["X-Content-Type-Options"] == "nosniff"
        if page.mimetype == "text/html":
            assert "<script>" not in page.text, page.request.path
            assert "&gt;49" not in page.text, page.request.path
            if escape("<script>") in page.text:
                marked.add(page.request.path)
    assert marked >= {"/", "/cases", "/cases/1", "/cases/1/results/1", "/monitoring", "/login"}
    assert marked >= {"/thresholds", "/models", "/jobs/1", "/audit", "/labels"}


def test_a_formula_stays_text_in_every_export(used):
    admin = used.user("admin")
    exports = {path: table(admin.get(path)) for _, _, path in requests(used) if ".csv" in path}
    for path, rows in exports.items():
        cells = [cell for row in rows for cell in row.values()]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))], path
        assert "'=<script>" in cells
    chest, lateral = exports["/cases.csv"]
    assert (lateral["patient_name"], lateral["patient_id"]) == ("'=HYPERLINK(A1)", "'-2+3")
    assert (chest["patient_name"], chest["accession"]) == (f"{MARKUP}^Zoë", "'=1+1<script>")
    assert [len(used.trail(f"{each} exported")) for each in ("cases", "audit")] == [1, 1]


def test_the_api_page_lists_each_route_with_its_role(web):
    page = (ROOT / "docs" / "api.md").read_text()
    listed = re.findall(r"^\| `(GET|POST) (/api/\S+)` \| (\w+) \|", page, re.MULTILINE)
    routes, described = web.app.url_map.bind(""), {}
    for method, path, role in listed:
        rule, _ = routes.match(path.replace("ID", "1"), method, return_rule=True)
        described[f"{method} {re.sub(r'<[^>]*:', '<', rule.rule)}"] = role
    assert described == {route: role for route, role in ROUTES.items() if " /api/" in route}


def test_a_bad_value_in_an_address_is_refused_or_matches_nothing(stored_web):
    bad = ["-1", "1e999", "nan", "9" * 30, "%00", "0000-01-01", "9999-12-31", "%ff", "%25_"]
    admin = stored_web.user("admin")
    stored_web.add_cases([{}])
    for path, names in {
        "/cases": "since until outcome sender after search",
        "/cases/1": "after search came_from",
        "/api/cases": "limit",
        "/audit": "case before until text actor",
        "/thresholds": "rows rows.pneumonia rows.pneumonia.flag rows.x.high revision finding share",
        "/monitoring": "period device",
    }.items():
        for name, value in product(names.split(), bad):
            assert admin.get(f"{path}?{name}={value}").status_code in (200, 400), (path, name)
    assert {admin.get(f"/cases/{value}").status_code for value in bad} == {404}
