"""Senders that keep a node busy while something is done to it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from cxr_node.status import Status
from cxr_node.store.tables import Case, Result
from tests.support.pacs import send_until_accepted
from tests.support.processes import wait_until
from tests.support.radiographs import radiograph


@contextmanager
def burst(site, pacs, count=8):
    """Run the block in mid-burst, then check that nothing was lost or doubled.

    Images go on arriving until after the block, so they meet its fault on a machine of any speed.
    """
    images, before, over = [], len(pacs.received), threading.Event()

    def send_one():
        images.append(image := radiograph())
        send_until_accepted(site.port, image)

    def trickle():
        while not over.wait(0.5):
            send_one()
        send_one()

    with ThreadPoolExecutor(3) as pool:
        sending = [pool.submit(send_one) for _ in range(count)]
        sending.append(pool.submit(trickle))
        try:
            wait_until(lambda: len(pacs.received) > before, "the first result")
            yield images
        finally:
            over.set()
        for each in sending:
            each.result()
    assert_settled(site, pacs, images)


def assert_settled(site, pacs, images):
    site.wait_until_idle()
    pacs.assert_one_set_each(images)
    cases = site.rows(Case, Case.sop_instance_uid.in_([image.SOPInstanceUID for image in images]))
    assert [case.status for case in cases] == [Status.ANALYSED] * len(images)
    results = site.rows(Result, Result.case_id.in_([case.id for case in cases]))
    assert len(results) == 2 * len(images)
