import pytest
from pydicom import uid

from cxr_node.delivery import outbox
from cxr_node.dicom.sop_classes import RESULT_CLASSES
from cxr_node.results.kinds import ResultKind
from cxr_node.store.tables import DestinationHealth, Priority
from tests.support.outbox import couriers, post, wait_for_error
from tests.support.pacs import Pacs
from tests.support.processes import wait_until

SR, HEATMAP = RESULT_CLASSES[ResultKind.SR], RESULT_CLASSES[ResultKind.HEATMAP]


def test_after_an_outage_flagged_results_go_first(stored_site, pacs):
    pacs.stop()
    routine = [post(stored_site) for _ in range(3)]
    with couriers(stored_site):
        wait_for_error(stored_site, "no DICOM answer")
        flagged = post(stored_site, priority=Priority.FLAGGED)
        pacs.start()
        stored_site.wait_until_idle()
    assert [ds.SOPInstanceUID for ds in pacs.received] == [
        ds.SOPInstanceUID for ds in (flagged, *routine)
    ]
    (health,) = stored_site.rows(DestinationHealth)
    assert health.failures >= 1
    assert health.error is None


def test_a_hanging_destination_delays_no_other(site, pacs):
    with Pacs("archive") as archive:
        site.configure(
            destinations=[pacs.destination | {"timeout_seconds": 600}, archive.destination]
        )
        pacs.responsive.clear()
        post(site)
        with couriers(site) as wake:
            wait_until(lambda: pacs.attempts, "the first destination to hang")
            result = post(site, destination="archive")
            wake()
            archive.wait_for([result], each=1)
            pacs.responsive.set()


def test_a_class_that_is_refused_stays_listed_and_blocks_nothing(site):
    with Pacs(classes=[HEATMAP]) as old:
        site.configure(destinations=[old.destination])
        post(site, SR, priority=Priority.FLAGGED)
        heatmap = post(site)
        with couriers(site):
            old.wait_for([heatmap], each=1)
            wait_for_error(site, "does not accept")
    assert site.unfinished() == 1


def test_a_destination_that_knows_only_implicit_vr_gets_it(site):
    with Pacs(syntaxes=[uid.ImplicitVRLittleEndian]) as old:
        site.configure(destinations=[old.destination])
        misdeclared = "Müßig^Zoé ".encode("latin-1")
        result = post(
            site, attributes={"SpecificCharacterSet": "ISO_IR 192", "PatientName": misdeclared}
        )
        with couriers(site):
            old.wait_for([result], each=1)
    assert old.received[0].get_item("PatientName").value == misdeclared


@pytest.mark.parametrize("status", [0xA700, 0x0110, 0xC000, 0xA900])
def test_a_failure_status_is_no_delivery(site, pacs, status):
    pacs.status = status
    result = post(site)
    with couriers(site):
        wait_for_error(site, f"0x{status:04X}")
        pacs.status = 0x0000
        pacs.wait_for([result], each=1)


@pytest.mark.parametrize("status", [0xB000, 0xB007, 0x0111])
def test_a_warning_or_a_duplicate_is_a_delivery(site, pacs, status):
    pacs.status = status
    post(site)
    with couriers(site):
        site.wait_until_idle()
    assert pacs.attempts == 1


def test_a_resend_repeats_the_same_object(site, pacs):
    result = post(site)
    with couriers(site):
        site.wait_until_idle()
        with site.store.db.write() as session:
            assert outbox.resend(session, 1, "someone", ["pacs"]) == 1
        site.wait_until_idle()
    assert [ds.SOPInstanceUID for ds in pacs.received] == [result.SOPInstanceUID] * 2


def test_each_destination_is_due_what_it_asked_for(site):
    site.configure(
        destinations=[
            {"name": "all"},
            {"name": "old", "objects": ["text_sr"]},
            {"name": "flags", "objects": ["heatmap"], "send_unflagged": False},
        ]
    )
    unflagged = {"all": ["sr", "heatmap"], "old": ["text_sr"]}
    assert outbox.plan_for_verdict(site.settings.archives, flagged=False) == unflagged
    assert outbox.plan_for_verdict(site.settings.archives, flagged=True) == unflagged | {
        "flags": ["heatmap"]
    }
    assert outbox.plan_for_not_analysed(site.settings.archives) == {
        "all": ["sr"],
        "old": ["text_sr"],
        "flags": ["sr"],
    }
