import gc

import psutil
import pytest

from cxr_node.network import waking
from tests.support.pacs import Pacs, associate, echo, send
from tests.support.processes import wait_until
from tests.support.radiographs import radiograph


@pytest.fixture
def pacs(monkeypatch):
    """With the timer out of the way, a wake-up that is lost outlasts every time-out."""
    monkeypatch.setattr(waking, "_TIMER_SECONDS", 90)
    with Pacs(classes=[radiograph().SOPClassUID]) as receiver:
        yield receiver


def test_each_message_wakes_the_thread_that_it_is_for(pacs):
    assert send(pacs.port, *[radiograph()] * 20) == [0x0000] * 20
    wait_until(lambda: not pacs._ae.active_associations, "the release", 30)


def test_an_abort_wakes_both_sides(pacs):
    association = associate(pacs.port)
    association.abort()
    wait_until(lambda: not (pacs._ae.active_associations or association.is_alive()), "the end", 30)


def test_descriptors_are_closed_without_a_collection(pacs):
    gc.collect()
    gc.disable()
    try:
        before = psutil.Process().num_fds()
        assert all(echo(pacs.port) for _ in range(10))
        wait_until(lambda: psutil.Process().num_fds() <= before, "the sockets to close", 30)
    finally:
        gc.enable()
