"""Finding cases, reviewing them, and sending their results again."""

import io
import json
import re
from datetime import timedelta

from sqlalchemy import update

from cxr_admin_ui.cases import case_list, case_rows
from cxr_admin_ui.monitoring import figures
from cxr_admin_ui.web import exports
from cxr_admin_ui.web.formats import person
from cxr_admin_ui.web.pacing import Pacer
from cxr_node.status import Status
from cxr_node.store.tables import Case, Delivery, Job, Priority, Result, now
from tests.support.cases import add_case
from tests.support.outbox import couriers
from tests.support.processes import wait_until
from tests.ui import findings
from tests.ui.client import Web, table, words

CASES = [
    {"days_ago": 3, "score": 0.9, "patient_name": "MÜLLER^Jörg", "label": "normal"},
    {"days_ago": 3, "patient_name": "van der Berg^Anna", "caller": "WARD", "backfilled": True},
    {"score": 0.8, "patient_name": "Doe^Jane", "patient_id": "p-1", "label": "covid19"},
    {"patient_name": "Doe^John", "accession": "A77", "models_disagree": True, "device": "CR 1"},
    {"status": Status.DECLINED, "model_version": "earlier"},
    {"status": Status.QUARANTINED},
]


def listed(client, **query):
    return [case["id"] for case in client.get("/api/cases", query_string=query).json["cases"]]


def labels(web):
    cases = web.program().get("/api/cases").json["cases"]
    return [case["label"] for case in sorted(cases, key=lambda case: case["id"])]


def test_each_filter_and_search_finds_its_cases_with_flags_first_in_each_day(stored_web):
    stored_web.add_cases(CASES)
    program, day = stored_web.program(), (now() - timedelta(days=2)).astimezone().date()
    assert listed(program) == [3, 6, 5, 4, 1, 2]
    for name, expected in {
        "order": {"newest": [6, 5, 4, 3, 2, 1]},
        "since": {day: [3, 6, 5, 4]},
        "until": {day: [1, 2]},
        "outcome": {"flagged": [3, 1], "unflagged": [4, 2], "declined": [5], "failed": [6]},
        "sender": {"WARD": [2], "NOBODY": []},
        "device": {"CR 1": [4]},
        "version": {"earlier": [5]},
        "models": {"disagree": [4], "agree": [3, 1, 2]},
        "reviewed": {"yes": [3, 1], "no": [6, 5, 4, 2], "agreed": [3], "disagreed": [1]},
        "origin": {"backfill": [2], "live": [3, 6, 5, 4, 1]},
        "search": {
            **{"doe": [3, 4], "Doe, Ja": [3], "doe john": [4], "müller": [1], "%": [], "A7": []},
            **{"van der berg anna": [2], "P-1": [3], "a77": [4], "#5": [5], "#99": []},
        },
    }.items():
        for value, ids in expected.items():
            assert listed(program, **{name: value}) == ids, (name, value)
    assert "outcom" in program.get("/api/cases?outcom=flagged").json["error"]
    assert program.get("/cases.csv?outcom=flagged").status_code == 400
    assert "replac" in program.post("/api/labels?replac=true").json["error"]


def test_pages_and_the_export_hold_each_case_once(web, monkeypatch):
    monkeypatch.setattr(exports, "_CHUNK_CHARACTERS", 1000)
    monkeypatch.setattr(case_rows, "_BATCH", 32)
    web.add_cases({"days_ago": (120 - n) // 50, "score": n % 3 / 2} for n in range(120))
    reviewer, paged, path = web.user("reviewer"), [], "/cases"
    while path:
        page = reviewer.get(path).text
        paged += map(int, re.findall(r'id="case-(\d+)"', page))
        path = (link := re.search(r'rel="next" href="([^"]+)', page)) and link[1]
    assert paged == listed(reviewer, limit=500)
    assert sorted(paged) == list(range(1, 121))
    assert [int(row["id"]) for row in table(reviewer.get("/cases.csv"))] == paged
    assert len(list(reviewer.get("/cases.csv").response)) > 10
    for at in (0, 57, 119):
        near = re.findall(r'/(\d+)" data-key="[jk]"', reviewer.get(f"/cases/{paged[at]}").text)
        assert list(map(int, near)) == paged[max(at - 1, 0) : at] + paged[at + 1 : at + 2]


def test_a_search_leaves_no_name_in_the_address(web):
    web.add_cases(CASES)
    page = web.user("viewer").submit("/cases", search="Müller")
    assert "ller" not in page.request.url
    assert re.findall(r'id="case-(\d+)"', page.text) == ["1"]


def test_a_name_is_found_as_it_is_printed_and_as_it_is_typed(stored_web):
    names = [
        "DOE^JANE^MARIE",
        "Yamada^Tarou=山田^太郎=やまだ^たろう",
        "GARCÍA^José",
        "O'Brien^Søren",
    ]
    stored_web.add_cases([*({"patient_name": name} for name in names), {"patient_id": "Ab-12c"}])
    program = stored_web.program()
    for number, terms in enumerate(
        [
            ["DOE, JANE MARIE", "doe jane m"],
            ["山田", "山田太郎", "やまだ", person(names[1])],
            ["Garcia", "garcía, jose"],
            ["O\N{RIGHT SINGLE QUOTATION MARK}Brien", "obrien soren"],
            ["aB-12C"],
        ],
        start=1,
    ):
        for term in terms:
            assert listed(program, search=term) == [number], term


def test_a_search_from_before_a_sign_out_is_asked_for_again(web):
    web.add_cases(CASES)
    address = web.user("viewer").submit("/cases", search="Müller").request.full_path
    page = web.user("viewer").get(address)
    assert "Type the search again" in words(page)
    assert 'name="search" value=""' in page.text


def test_the_list_and_the_export_show_each_score_as_the_result_did(web, monkeypatch):
    findings.use_four_findings(web.site.store, monkeypatch)
    viral = {"pneumonia": 0.9968, "covid19": 0.99}
    findings.add_cases(
        web.site.store,
        [
            {"scores": viral, "labels": {"covid19": "present"}},
            {"scores": viral, "child": True},
            {"scores": {"effusion": 0.6, "cardiomegaly": 0.7}},
            {"scores": {"effusion": 0.2}},
        ],
    )
    reviewer = web.user("reviewer")
    page = words(reviewer.get("/cases"))
    for row in (
        "Flagged Lung opacity, COVID-19 99.7% Agreed",
        "Flagged Lung opacity 99.7%",
        "Flagged Pleural effusion, Cardiomegaly 60.0%",
        "Not flagged Low: Pleural effusion 20.0%",
    ):
        assert row in page
    assert (listed(reviewer, outcome="covid19"), listed(reviewer, finding="effusion")) == ([1], [3])
    adult, child, *_ = sorted(table(reviewer.get("/cases.csv")), key=lambda row: row["id"])
    for row in (adult, child):
        assert (row["score_pneumonia"], row["threshold_pneumonia"]) == ("0.9968", "0.35")
        assert float(row["pneumonia_score"]) + float(row["covid19_score"] or 0) == 0.9968
    withheld = ("covid19_score", "score_covid19", "band_covid19", "score_effusion")
    assert [adult[name] for name in withheld] == ["0.99", "0.99", "high", "0.04"]
    assert [child[name] for name in withheld] == [""] * 4
    assert (adult["label"], adult["label_pneumonia"]) == ("covid19", "present")


def test_a_search_that_is_too_wide_says_so(web, monkeypatch):
    monkeypatch.setattr(case_list, "_MOST_MATCHES", 1)
    web.add_cases(CASES)
    assert "Too many matches" in words(web.user("viewer").submit("/cases", search="doe"))


def test_a_review_goes_on_to_the_next_unreviewed_case_of_its_list(web):
    web.add_cases([{"score": 0.9}, {"score": 0.9, "label": "normal"}, {}, {"score": 0.9}])
    reviewer = web.user("reviewer")
    page = reviewer.submit("/cases/4/review?outcome=flagged", label="covid19", comment="Both bases")
    assert page.request.full_path == "/cases/1?came_from=4&outcome=flagged"
    page = reviewer.submit("/cases/1/review?outcome=flagged", label="normal")
    assert "Nothing in this list is left to review" in words(page)
    assert labels(web) == ["normal", "normal", None, "covid19"]
    assert "Both bases" in words(reviewer.submit("/cases/4/review", label="none"))
    assert listed(reviewer, reviewed="no") == [4, 3]
    keys = ("pneumonia", "covid19")
    change = {"before": dict.fromkeys(keys, "present"), "after": dict.fromkeys(keys)}
    assert web.trail("reviewed")[-1] == ("user:reviewer", change)


def test_labels_are_imported_by_accession_and_doubtful_ones_are_left(stored_web):
    stored_web.add_cases(
        [
            {"accession": "001"},
            {"accession": "001", "status": Status.IGNORED},
            {"accession": "A2", "label": "normal"},
            {"accession": "A3", "patient_id": "one"},
            {"accession": "A3", "patient_id": "another"},
        ]
    )
    reviewer = stored_web.user("reviewer")
    sheet = "Audit\r\nAccession No;Label\r\n001;COVID-19\r\nA2;Pneumonia\r\nA3;normal\r\nA4;normal"

    def upload(text, **fields):
        file = io.BytesIO(text.encode("utf-8-sig")), "labels.csv"
        return words(reviewer.submit("/labels", file=file, **fields))

    assert "no rows below its header" in upload("accession,label\n")
    assert "Nothing was imported: row 4" in upload(sheet.replace("Pneumonia", "positive"))
    assert labels(stored_web) == [None, None, "normal", None, None]
    page = upload(sheet)
    assert "A2 It has a different label already" in page
    assert "A3 More than one patient" in page
    assert "A4 No frontal chest" in page
    assert labels(stored_web) == ["covid19", None, "normal", None, None]
    answer = stored_web.program().post("/api/labels?replace=true", data=sheet).json
    assert (answer["labelled"], answer["unchanged"], list(answer["skipped"])) == (
        1,
        1,
        ["A3", "A4"],
    )
    assert labels(stored_web) == ["covid19", None, "pneumonia", None, None]


def test_every_kind_of_delivery_is_shown_as_it_stands(used, peers):
    admin = used.user("admin")
    deliveries = admin.get("/api/cases/1").json["deliveries"]
    assert {(each["destination"], each["kind"], each["state"]) for each in deliveries} == {
        *(("pacs", kind, "delivered") for kind in ("sr", "heatmap")),
        *(("vault", kind, "awaiting commitment") for kind in ("sr", "heatmap")),
        ("cloud", "text_sr", "failing"),
        ("ris", "hl7", "delivered"),
        ("webhook", "webhook", "delivered"),
    }
    assert re.search("Text report to cloud .*503.* Failing", words(admin.get("/cases/1")))
    overview = words(admin.get("/"))
    assert "Results are not reaching cloud" in overview
    assert re.search(r"STOW-RS, \S+ Failing 1 waiting", overview)
    assert re.search(r"vault C-STORE, \S+ Sent [\w ]+ 2 awaiting commitment", overview)
    assert listed(admin, delivery="failing") == listed(admin, delivery="unfinished") == [1]
    assert "Delivery is failing" in admin.get("/cases").text

    sent = {r.kind: words(admin.get(f"/cases/1/results/{r.id}")) for r in used.site.rows(Result)}
    assert "^Zoë" in sent["hl7"]
    assert json.loads(peers.hook.received[0].body)["id"] in sent["webhook"]
    assert all("FLAGGED: " in sent[kind] for kind in ("sr", "text_sr"))
    assert admin.get("/cases/2/results/1").status_code == 404


def test_a_resend_repeats_objects_under_their_uids_and_no_message(used, peers):
    admin, first = used.user("admin"), {each.SOPInstanceUID for each in peers.pacs.received}
    count = len(peers.pacs.received)
    assert "being sent again" in words(admin.submit("/cases/1/resend"))
    due = {each.destination for each in used.site.rows(Delivery, Delivery.due_at <= now())}
    assert due == {"pacs", "vault", "cloud"}
    with couriers(used.site):
        wait_until(lambda: len(peers.pacs.received) == count + 2, "the results")
    assert {each.SOPInstanceUID for each in peers.pacs.received[count:]} == first
    assert (len(peers.ris.received), len(peers.hook.received)) == (1, 1)
    assert "Nothing is left to send again" in words(admin.submit("/cases/2/resend"))


def test_a_resend_leaves_out_a_destination_that_is_no_longer_configured(used):
    used.site.configure(destinations=[])
    assert Web(used.site).program().post("/api/cases/1/resend").status_code == 202
    assert {each.due_at for each in used.site.rows(Delivery, Delivery.destination == "pacs")} == {
        None
    }


def test_a_resend_does_not_change_the_time_to_result(used):
    with used.db.write() as session:
        session.execute(update(Case).values(day=figures.today()))  # Midnight may have passed.
        seconds = figures.time_to_result(session)
        session.execute(update(Delivery).values(delivered_at=now() + timedelta(hours=1)))
        assert figures.time_to_result(session) == seconds > (0, 0)


def test_a_case_is_queued_again_only_once_and_only_with_its_image(used):
    answers = [used.program().post(f"/api/cases/{case}/reanalyse") for case in (1, 1, 2, 3)]
    assert [each.status_code for each in answers] == [202, 409, 409, 404]
    assert [job.case_id for job in used.site.rows(Job)] == [1]


def test_long_work_pauses_only_for_live_images(web, monkeypatch):
    pacer, pauses = Pacer(web.db), []
    monkeypatch.setattr("cxr_admin_ui.web.pacing.sleep", pauses.append)

    def pauses_now():
        pauses.clear()
        pacer.give_way()
        return bool(pauses)

    web.add_cases([{}])
    assert not pauses_now()
    web.add_cases([{}])
    assert (pauses_now(), pauses_now()) == (True, False)
    add_case(web.site.store, queued=True)
    assert (pauses_now(), pauses_now()) == (True, True)
    with web.db.write() as session:
        session.execute(update(Job).values(priority=Priority.BACKGROUND))
    assert not pauses_now()
