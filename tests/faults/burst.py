"""Senders that keep a node busy while something is done to it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from cxr_node.status import Status
from cxr_node.store.tables import Case, Result
from tests.support.pacs import send_until_accepted
from tests.support.processes import wait_until
from tests.support.radiographs import radiograph


@contextmanager
def burst(site, pacs, count=12):
    """Run the block in mid-burst, then check that nothing was lost or doubled."""
    images = [radiograph() for _ in range(count)]
    before = len(pacs.received)
    with ThreadPoolExecutor(3) as pool:
        sending = [pool.submit(send_until_accepted, site.port, image) for image in images[:-3]]
        wait_until(lambda: len(pacs.received) > before, "the first result")
        # These start with the fault, however fast the machine got through the others.
        sending += [pool.submit(send_until_accepted, site.port, image) for image in images[-3:]]
        yield images
        for each in sending:
            each.result()
    assert_settled(site, pacs, images)


def assert_settled(site, pacs, images):
    site.wait_until_idle()
    pacs.assert_one_set_each(images)
    cases = site.rows(Case, Case.sop_instance_uid.in_([image.SOPInstanceUID for image in images]))
    assert [case.status for case in cases] == [Status.ANALYSED] * len(images)
    assert len(site.rows(Result, Result.case_id.in_([case.id for case in cases]))) == 2 * len(
        images
    )
