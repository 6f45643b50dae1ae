"""The trail: what it holds, searching it, and what tampering looks like."""

import json
from datetime import date

import pytest
from sqlalchemy import delete, text, update

from cxr_node.store import audit, audit_chain, audit_search
from cxr_node.store.audit_chain import BrokenChain
from cxr_node.store.tables import AuditEntry, AuditHead, now
from tests.ui.client import table


def record(web, count):
    with web.db.write() as session:
        for n in range(count):
            audit.record(session, f"actor{n % 2}", f"action{n % 3}", n % 5 or None, note=f"n{n}%")


def tamper(web, *statements):
    """As someone could who owns the database, and so can drop its guards."""
    guards = ["audit_no_update", "audit_no_delete"]
    with web.db.write() as session:
        for guard in guards if web.db.is_sqlite else ["audit_no_change ON audit_entries"]:
            session.execute(text(f"DROP TRIGGER IF EXISTS {guard}"))
        for statement in statements:
            session.execute(statement)


def altered(number, **values):
    return update(AuditEntry).filter_by(id=number).values(**values)


def test_altering_any_field_of_an_entry_is_detected(stored_web):
    record(stored_web, 10)
    assert audit_chain.verify(stored_web.db).length == 12
    changes = {"at": now(), "actor": "x", "action": "x", "case_id": 9, "details": "{}", "hash": ""}
    for number, (column, value) in zip(range(12, 0, -1), changes.items(), strict=False):
        tamper(stored_web, altered(number, **{column: value}))
        with pytest.raises(BrokenChain, match=f"entry {number} was altered"):
            audit_chain.verify(stored_web.db)


def test_removing_the_last_a_middle_or_the_first_entry_is_detected(stored_web):
    record(stored_web, 10)
    for number in (12, 6, 1):
        tamper(stored_web, delete(AuditEntry).filter_by(id=number))
        with pytest.raises(BrokenChain, match=f"entry {number} was removed"):
            audit_chain.verify(stored_web.db)


def test_the_command_shows_with_an_anchor_a_trail_that_was_cut_and_mended(web):
    record(web, 10)
    anchor = web.site.cli("audit", "verify", check=True).stdout.split()[-1]
    end = update(AuditHead).values(length=8, hash=web.site.rows(AuditEntry)[7].hash)
    tamper(web, delete(AuditEntry).where(AuditEntry.id > 8), end)
    record(web, 10)
    assert audit_chain.verify(web.db).length == 18
    refusal = web.site.cli("audit", "verify", "--anchor", anchor)
    assert (refusal.returncode, "tampered with: entry 12" in refusal.stderr) == (1, True)


def test_the_page_verifies_a_stretch_at_a_time(web, monkeypatch):
    monkeypatch.setattr(audit_chain, "_STRETCH", 6)
    admin = web.user("admin")
    record(web, 10)

    def verify():
        answers = [admin.submit("/audit/verify").json]
        while answers[-1]["state"] == "checking":
            answers.append(admin.submit("/audit/verify", resume="1").json)
        return answers

    assert [each["state"] for each in verify()] == ["checking", "checking", "intact"]
    tamper(web, altered(7, details="not JSON"))
    assert "entry 7 was altered" in verify()[-1]["text"]
    assert "not JSON" in admin.get("/audit").text


def test_searches_and_exports_find_every_match_however_far_back(stored_web, monkeypatch):
    monkeypatch.setattr(audit_search, "_MOST_EXAMINED", 7)
    record(stored_web, 60)
    program, written = stored_web.program(), stored_web.site.rows(AuditEntry)[2:62]
    today = now().astimezone().date()
    for query, matches in {
        "actor=actor1": lambda n: n % 2,
        f"actor=actor1&since={today}": lambda n: n % 2,
        "actor=actor1&action=action0": lambda n: n % 6 == 3,
        "action=action1&case=2": lambda n: n % 15 == 7,
        "actor=actor0&without_cases=1": lambda n: n % 10 == 0,
        "text=N4%25": lambda n: n == 4,
        f"until={date(2001, 1, 1)}": lambda n: False,
    }.items():
        expected = [entry.id for n, entry in enumerate(written) if matches(n)][::-1]
        found, before = [], ""
        while before is not None:
            page = program.get(f"/api/audit?{query}&before={before}").json
            found, before = found + [entry["id"] for entry in page["entries"]], page["before"]
        assert found == expected, query
        assert [int(row["id"]) for row in table(program.get(f"/audit.csv?{query}"))] == expected


def test_the_trail_has_each_step_and_view_of_a_case_and_nothing_of_its_patient(used):
    reviewer = used.user("reviewer")
    for path in ("", "/picture.png", "/heat/ensemble.png", "/results/3.dcm", ""):
        reviewer.get(f"/cases/1{path}")
    reviewer.get("/cases/1", headers={"X-Refresh": "1"})
    used.user("viewer").get("/cases/1/picture.png")
    reviewer.get("/cases.csv?search=Zoë")
    entries = used.site.rows(AuditEntry, AuditEntry.case_id == 1)
    assert {entry.action for entry in entries} == {
        *("received", "analysed", "delivered", "delivery failed", "reviewed", "case viewed"),
        "result exported",
    }
    assert [actor for actor, _ in used.trail("case viewed")] == [
        *["user:reviewer"] * 2,
        "user:viewer",
    ]
    said = str([json.loads(each.details) for each in (*entries, used.site.rows(AuditEntry)[-1])])
    assert "Zoë" not in said
    assert "<script>" not in said


@pytest.mark.parametrize("wanted", ["röntgen", "RÖNTGEN", "änderung", '"Süd"', '"reason":'])
def test_a_reason_is_found_in_any_alphabet(web, wanted):
    with web.db.write() as session:
        audit.record(session, "test", "changed", reason='Änderung: Röntgen "Süd"')
    query = {"text": wanted, "actor": "test", "action": "changed"}
    assert len(web.program().get("/api/audit", query_string=query).json["entries"]) == 1
