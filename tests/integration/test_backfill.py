import threading
from datetime import date

import pytest
from pydicom import Dataset, uid
from pynetdicom import evt
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind

from cxr_models.findings import Presence
from cxr_node.backfill import query
from cxr_node.backfill.run import Backfill, Request
from cxr_node.faults import SetupError, Unavailable
from cxr_node.receiving.listener import listening
from cxr_node.status import Status
from cxr_node.store import retention, reviews
from cxr_node.store.tables import BackfillStudy, Delivery, Job
from cxr_worker.versions.datasets import labelled_cases
from tests.support.cases import add_case
from tests.support.orthanc import Orthanc
from tests.support.outbox import small_image
from tests.support.pacs import Pacs
from tests.support.processes import wait_until
from tests.support.radiographs import radiograph

MARCH = ("--from", "2025-03-13", "--to", "2025-03-15")
DAY = date(2025, 3, 14)


def archive(site, **config):
    known = {"backfill": ["CXR_BACKFILL", "127.0.0.1", site.port]}
    orthanc = Orthanc(site.folder, **{"DicomModalities": known} | config)
    site.configure(
        destinations=[orthanc.destination],
        backfill={"studies_per_minute": 6000, "min_free_mb": 0},
    )
    return orthanc


def backfill(site, **options):
    job = Backfill(
        site.settings, site.store, site.settings.destinations[0], Request(DAY, DAY, **options)
    )
    job.run("someone", lambda *_: None)
    return job.tally


def test_the_chests_of_a_date_range_are_analysed_over_two_runs_and_nothing_is_sent(
    site, stepped_node
):
    digital = {"SOPClassUID": uid.DigitalXRayImageStorageForPresentation, "Modality": "DX"}
    chests = [
        radiograph(AccessionNumber="A1", StudyDate="20250313"),
        radiograph(AccessionNumber="A2", BodyPartExamined=...),
        radiograph(AccessionNumber="A3", StudyDate="20250315", **digital),
    ]
    others = [
        small_image(StudyDate="20250312"),
        small_image(StudyDate="20250316"),
        small_image(BodyPartExamined="KNEE"),
        small_image(SOPClassUID=uid.CTImageStorage, Modality="CT"),
        small_image(StudyInstanceUID=chests[1].StudyInstanceUID, SeriesDescription="Lateral"),
    ]
    with archive(site) as orthanc, stepped_node(site) as analyse_all:
        for image in chests + others:
            orthanc.upload(image)
        assert backfill(site, dry_run=True).fetched == 1
        assert not site.rows()
        assert (
            site.cli("backfill", *MARCH, "--limit", 1).stdout == "studies fetched: 1\nimages: 1\n"
        )
        second = site.cli("backfill", *MARCH)
        analyse_all()
    assert second.returncode == 0
    assert second.stdout.splitlines() == [
        "studies fetched: 2",
        "images: 2",
        "done by an earlier run: 1",
        "with no frontal chest: 1",
    ]
    assert not retention.expire(site.store, days=30)
    assert [(case.accession, case.status, case.backfilled) for case in site.rows()] == [
        (chest.AccessionNumber, Status.ANALYSED, True) for chest in chests
    ]
    assert not site.rows(Delivery)
    labels = {"A1": {"effusion": Presence.ABSENT}, "A3": {"effusion": Presence.PRESENT}}
    reviews.import_labels(site.store.db, "someone", labels, replace=False)
    assert [each.labels["effusion"] for each in labelled_cases(site.store)] == [False, True]


def test_a_study_that_could_not_be_moved_is_fetched_by_the_next_run(site):
    with archive(site) as orthanc:
        orthanc.upload(small_image())
        assert backfill(site).failed == 1
        with listening(site.settings, site.store, lambda: None):
            assert backfill(site).fetched == 1
            assert backfill(site).done_before == 1
            assert backfill(site, again=True).fetched == 1
            site.configure(backfill={"min_free_mb": 1 << 30})
            with pytest.raises(SetupError, match="free space"):
                backfill(site, again=True)
    assert len(site.rows()) == 1


def test_a_pacs_that_answers_a_move_before_it_sends_is_waited_for(site, monkeypatch):
    with archive(site, SynchronousCMove=False) as orthanc:
        orthanc.upload(small_image())
        with monkeypatch.context() as patch:
            patch.setattr("cxr_node.backfill.run._ARRIVAL_SECONDS", 0.3)
            assert backfill(site).failed == 1
        with listening(site.settings, site.store, lambda: None):
            assert backfill(site).fetched == 1
            assert len(site.rows()) == 1


def test_it_waits_while_there_is_live_work(stored_site, monkeypatch):
    site, waited = stored_site, threading.Event()
    monkeypatch.setattr("cxr_node.backfill.run._PATIENCE_SECONDS", 0)
    monkeypatch.setattr("cxr_node.backfill.run.log.info", lambda *_: waited.set())
    with archive(site) as orthanc, listening(site.settings, site.store, lambda: None):
        orthanc.upload(small_image())
        add_case(site.store, queued=True)
        threading.Thread(target=backfill, args=[site], daemon=True).start()
        wait_until(waited.is_set, "the backfill to stand back")
        assert not site.rows(BackfillStudy)
        with site.store.db.write() as session:
            session.execute(Job.__table__.delete())
        wait_until(lambda: site.rows(BackfillStudy, BackfillStudy.finished_at.is_not(None)), "it")


def test_a_day_that_the_pacs_caps_is_split_by_time(site):
    times = ("000000", "0930", "115959.5", "120000", "120130", "235959.999")
    with archive(site, LimitFindResults=2) as orthanc:
        for time in times:
            orthanc.upload(small_image(StudyTime=time))
        tally = backfill(site, dry_run=True)
    assert (tally.fetched, tally.incomplete_days) == (len(times), 0)


def test_a_list_that_no_split_can_complete_is_reported(site):
    with archive(site, LimitFindResults=1) as orthanc:
        for _ in range(2):
            orthanc.upload(small_image(StudyTime="093000"))
        assert backfill(site, dry_run=True).incomplete_days == 1


def finder(site, handler):
    """A PACS of our own making, and the means to query it."""
    server = Pacs(classes=[StudyRootQueryRetrieveInformationModelFind])
    server.handlers.append((evt.EVT_C_FIND, handler))
    site.configure(destinations=[server.destination])
    return server, query.Pacs(site.settings.destinations[0], site.settings.backfill)


def match(number):
    study = Dataset()
    study.StudyInstanceUID = f"1.2.{number}"
    return 0xFF00, study


def test_a_silent_cap_is_found_out(site):
    def first_fifty(event):
        start, _, end = event.identifier.get("StudyTime", "").partition("-")
        times = [f"{hour:02}{minute}00" for hour in range(24) for minute in (10, 30, 50)]
        yield from [match(f"1{time}") for time in times if start <= time <= (end or "24")][:50]

    server, pacs = finder(site, first_fifty)
    with server:
        day = pacs.studies_on(DAY, "")
        pacs.hang_up()
    assert (len(day.studies), day.trouble) == (72, None)


def test_a_pacs_that_ignores_the_time_is_not_asked_about_every_second(site):
    asked = []

    def always_capped(event):
        asked.append(event)
        yield from (match(1), (0xA700, None))

    server, pacs = finder(site, always_capped)
    with server:
        assert "0xA700" in pacs.studies_on(DAY, "").trouble
        pacs.hang_up()
    assert len(asked) < 60


def test_an_answer_that_never_ends_is_given_up(site):
    def endless(event):
        while event.assoc.is_established and not server.responsive.wait(0.02):
            yield match(1)

    site.configure(backfill={"timeout_seconds": 1})
    server, pacs = finder(site, endless)
    server.responsive.clear()
    with server, pytest.raises(Unavailable, match="did not finish answering in 1 s"):
        pacs.studies_on(DAY, "")


def test_a_pacs_that_does_not_know_the_node_is_an_error_that_names_the_title(site):
    with archive(site, DicomModalities={}), pytest.raises(Unavailable, match="CXR_BACKFILL"):
        backfill(site)
