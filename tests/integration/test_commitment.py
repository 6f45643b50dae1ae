import threading

import pytest
from pydicom import Dataset, uid
from pynetdicom import build_role, evt

from cxr_node.delivery.commitment import PUSH_MODEL_INSTANCE
from cxr_node.network.negotiation import PUSH_MODEL
from cxr_node.receiving.listener import listening
from cxr_node.store import retention
from cxr_node.store.tables import AuditEntry, Delivery, DestinationHealth
from tests.support.orthanc import Orthanc
from tests.support.outbox import couriers, post, wait_for_error
from tests.support.pacs import Pacs, associate
from tests.support.processes import wait_until

CONTEXT = [(PUSH_MODEL, uid.ImplicitVRLittleEndian)]
# Orthanc takes the first copy of each object and then loses it, as a failing archive would.
LOSE_THE_FIRST_COPY = """
seen = {}
function ReceivedInstanceFilter(tags)
  local again = seen[tags.SOPInstanceUID]
  seen[tags.SOPInstanceUID] = true
  return again == true
end
"""


class Archive(Pacs):
    """Takes requests for commitment, and reports when a test tells it to."""

    def __init__(self):
        super().__init__(classes=[uid.SecondaryCaptureImageStorage, PUSH_MODEL])
        self.requests, self.action_status = [], 0x0000
        self.handlers += [(evt.EVT_N_ACTION, self._action), (evt.EVT_DIMSE_SENT, self._sent)]
        self._unanswered = []

    def _action(self, event):
        self._unanswered.append((event.assoc, event.action_information))
        return self.action_status, None

    def _sent(self, event):
        if self._unanswered:  # Listed a moment later, when the response is on its way.
            threading.Timer(0.1, self.requests.append, [self._unanswered.pop()]).start()

    def report(self, number, failure=None, over=None):
        wait_until(lambda: len(self.requests) > number, "a request for commitment")
        association, action = self.requests[number]
        report = Dataset()
        report.TransactionUID = action.TransactionUID
        if failure:
            report.FailedSOPSequence = action.ReferencedSOPSequence
            report.FailedSOPSequence[0].FailureReason = failure
        else:
            report.ReferencedSOPSequence = action.ReferencedSOPSequence
        (over or association).send_n_event_report(
            report, 2 if failure else 1, PUSH_MODEL, PUSH_MODEL_INSTANCE
        )


@pytest.fixture
def archive(site):
    with Archive() as server:
        site.configure(destinations=[server.destination | {"commitment": True}])
        yield server


def states(site):
    return [each.state for each in site.rows(Delivery)]


def test_orthanc_commits_on_a_new_association_and_is_sent_again_what_it_lost(site):
    script = site.folder / "lose.lua"
    script.write_text(LOSE_THE_FIRST_COPY)
    with Orthanc(site.folder, site.port, LuaScripts=[str(script)]) as orthanc:
        site.configure(destinations=[orthanc.destination | {"commitment": True}])
        results = [post(site) for _ in range(3)]
        with listening(site.settings, site.store, lambda: None), couriers(site):
            site.wait_until_idle()
        assert all(orthanc.study(each.StudyInstanceUID) for each in results)
    assert states(site) == ["committed"] * 3
    failures = site.rows(AuditEntry, AuditEntry.action == "commitment failed")
    assert ["reason 0x0112" in entry.details for entry in failures] == [True] * 3


def test_a_result_is_kept_until_a_report_on_the_same_association_commits_it(stored_site, archive):
    post(stored_site)
    with couriers(stored_site):
        wait_until(lambda: archive.requests, "the request")
        assert states(stored_site) == ["awaiting commitment"]
        assert not retention.expire(stored_site.store, days=0)
        archive.report(0, failure=0x0110)
        archive.report(1)
        stored_site.wait_until_idle()
    assert states(stored_site) == ["committed"]
    assert len(archive.received) == 2
    assert len({action.TransactionUID for _, action in archive.requests}) == 2
    assert [(each.failures, each.error) for each in stored_site.rows(DestinationHealth)] == [
        (1, None)
    ]
    assert retention.expire(stored_site.store, days=0)


@pytest.mark.parametrize("roles", [[build_role(PUSH_MODEL, scp_role=True)], []])
def test_no_report_is_a_failure_and_a_late_one_still_counts(site, archive, roles):
    site.configure(
        destinations=[archive.destination | {"commitment": True, "commitment_seconds": 0.3}]
    )
    post(site)
    with couriers(site):
        wait_for_error(site, "no storage commitment report in time")
        wait_until(lambda: len(archive.received) > 1, "it to be sent again")
    with listening(site.settings, site.store, lambda: None):
        association = associate(site.port, CONTEXT, ext_neg=roles)
        archive.report(0, over=association)
        association.release()
    assert states(site) == ["committed"]


def test_a_refused_request_is_a_failure(site, archive):
    archive.action_status = 0x0213
    post(site)
    with couriers(site):
        wait_for_error(site, "refused storage commitment with status 0x0213")


def test_a_destination_that_does_not_offer_it_gets_its_results_and_is_shown_failing(site, pacs):
    site.configure(destinations=[pacs.destination | {"commitment": True}])
    result = post(site)
    with couriers(site):
        wait_for_error(site, "does not offer Storage Commitment")
    assert pacs.results(result)


def test_the_node_offers_no_commitment_to_a_modality(site, archive):
    site.configure(listener={"allowed_callers": ["PACS", "ROOM_1"]})
    with listening(site.settings, site.store, lambda: None):
        assert associate(site.port, CONTEXT, caller="ROOM_1").rejected_contexts


def test_a_report_that_follows_at_once_is_not_crossed_by_the_next_result(
    site, archive, monkeypatch
):
    monkeypatch.setattr("cxr_node.delivery.cstore._PROMPT_REPORT_SECONDS", 60)
    for _ in range(3):
        post(site)
    with couriers(site):
        for number in range(3):
            wait_until(lambda: len(archive.requests) > number, "a request")  # noqa: B023
            assert len(archive.received) == number + 1
            archive.report(number)
    assert states(site) == ["committed"] * 3
