"""Faults of, and around, the node that runs in one process."""

import subprocess
import sys
from pathlib import Path

import imagecodecs
import pytest
from pydicom import uid
from sqlalchemy import update

from cxr_node.status import Status
from cxr_node.store.tables import Case, Delivery, Job
from tests.faults.burst import assert_settled, burst
from tests.support.pacs import send, send_until_accepted
from tests.support.processes import wait_until
from tests.support.programs import require
from tests.support.radiographs import chest_pixels, encapsulated, radiograph


@pytest.fixture
def site(site, pacs):
    site.configure(
        worker={"lease_seconds": 3}, destinations=[pacs.destination | {"timeout_seconds": 3}]
    )
    return site


def test_sigkill_in_mid_burst(site, pacs):
    with site.process() as node, burst(site, pacs):
        node.kill()
        node.start()


def test_sigterm_finishes_what_is_in_hand(site, pacs):
    with site.process() as node, burst(site, pacs):
        assert node.terminate() == 0
        assert not site.rows(Job, Job.lease.is_not(None))
        assert not site.rows(Delivery, Delivery.lease.is_not(None))
        node.start()
    assert len(pacs.received) == len({ds.SOPInstanceUID for ds in pacs.received})


def test_the_pacs_down_refusing_and_hanging_and_repeated_sends(site, pacs):
    def wait_for_error(text):
        wait_until(lambda: site.rows(Delivery, Delivery.error.contains(text)), text)

    def count_analysed():
        return len(site.rows(Case, Case.status == Status.ANALYSED))

    with site.process():
        with burst(site, pacs, 4):
            pacs.stop()
            wait_for_error("no DICOM answer")
            analysed = count_analysed()
            wait_until(lambda: count_analysed() > analysed, "analysis to go on regardless")
            pacs.start()
        with burst(site, pacs, 4):
            pacs.status = 0xA700
            wait_for_error("0xA700")
            pacs.status = 0x0000
        with burst(site, pacs, 4) as images:
            pacs.responsive.clear()
            wait_for_error("did not answer")
            pacs.responsive.set()
        delivered = len(pacs.received)
        assert send(site.port, *images, *images) == [0x0000] * 2 * len(images)
        assert_settled(site, pacs, images)
        assert len(pacs.received) == delivered


def test_a_disk_that_really_fills(site, pacs):
    site.configure(listener={"min_free_mb": 0})
    data = site.settings.data_dir
    data.mkdir()
    mount = f'mount -t tmpfs -o size=160m tmpfs "{data}" && exec "$@"'
    small_disk = [require("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    images = [radiograph() for _ in range(8)]
    with site.process(prefix=small_disk) as node:
        assert send(site.port, *images[:5]) == [0x0000] * 5
        ballast = Path(f"/proc/{node.popen.pid}/root{data}/ballast")
        with pytest.raises(OSError, match="No space left"):
            ballast.write_bytes(bytes(160 << 20))
        assert send(site.port, images[5]) == [0xA700]
        ballast.unlink()
        for image in images[5:]:
            send_until_accepted(site.port, image)
        pacs.assert_one_set_each(images)
        assert node.alive


def test_cases_whose_files_are_missing_wait_and_hold_up_no_others(site, pacs):
    lost, others = [radiograph() for _ in range(12)], [radiograph() for _ in range(3)]
    with site.process("listen"):
        assert send(site.port, *lost, *others) == [0x0000] * 15
    for case in site.rows()[:12]:
        site.store.spool.path(case.image).unlink()
    with site.store.db.write() as session:
        session.execute(update(Job).where(Job.case_id <= 12).values(attempts=50, waits=50))
    with site.process():
        pacs.assert_one_set_each(others)
        assert len(site.rows(Job)) == 12
        assert send(site.port, *lost) == [0x0000] * 12
        assert_settled(site, pacs, lost + others)


@pytest.mark.parametrize("poison", ["crash", "hang"])
def test_an_image_that_kills_its_decoder_is_quarantined_and_holds_up_nothing(site, pacs, poison):
    if poison == "hang":
        site.configure(worker={"step_limit_seconds": 12})
    bad, others = radiograph(chest_pixels(256)), [radiograph() for _ in range(4)]
    encapsulated(bad, uid.JPEGLSLossless, imagecodecs.jpegls_encode(chest_pixels(256)))
    with site.process(PYTHONPATH=Path(__file__).with_name("poison"), POISON=poison) as node:
        send(site.port, others[0], bad)
        wait_until(lambda: not node.alive, "the decoder to take the node down")
        node.start()  # As its supervisor would. It must not die of this image again.
        assert send(site.port, bad, *others) == [0x0000] * 5
        assert_settled(site, pacs, others)
        assert node.alive
    (case,) = site.rows(Case, Case.sop_instance_uid == bad.SOPInstanceUID)
    assert (case.status, case.reason) == (
        Status.QUARANTINED,
        "the image crashes or hangs its decoder",
    )
    (report,) = pacs.results(bad)
    assert "Not analysed" in report.SeriesDescription


def test_a_deadly_image_under_the_uid_of_an_analysed_one_kills_only_once(site, pacs):
    image = radiograph(chest_pixels(256))
    with site.process(PYTHONPATH=Path(__file__).with_name("poison"), POISON="crash") as node:
        assert send(site.port, image) == [0x0000]
        pacs.wait_for([image])
        encapsulated(image, uid.JPEGLSLossless, imagecodecs.jpegls_encode(chest_pixels(256)))
        send(site.port, image)
        wait_until(lambda: not node.alive, "the decoder to take the node down")
        node.start()
        wait_until(lambda: not (node.alive and site.unfinished()), "the outcome")
        assert node.alive
    assert [case.status for case in site.rows()] == [Status.ANALYSED, Status.QUARANTINED]


def test_a_process_that_hangs_holding_the_interpreters_lock_exits_to_be_restarted():
    script = """
import ctypes
from cxr_node.settings import WorkerSettings
from cxr_node.store.leases import Leases
with Leases(None, WorkerSettings(step_limit_seconds=0.5)).watchdog():
    ctypes.PyDLL(None).pause()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=90)
    assert run.returncode == 1
    assert "Timeout" in run.stderr
