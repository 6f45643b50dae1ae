"""What cxr_node.network.hooks takes from pynetdicom beyond its public interface."""

import ast
import gc
import inspect
import socket
from operator import attrgetter
from types import SimpleNamespace

import psutil
import pytest
from pynetdicom import AE, _config, evt, fsm
from pynetdicom.association import Association
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.transport import AssociationSocket, RequestHandler

from cxr_node.network import hooks
from tests.support.pacs import Pacs, associate, echo, send
from tests.support.processes import ROOT, wait_until
from tests.support.radiographs import radiograph

# Each that we replace, with the method of pynetdicom's that must still go through it.
REPLACED = {
    "association._reactor_checkpoint": "association._run_reactor",
    "association._serve_request": "association.dimse.receive_primitive",
    "association.dimse.get_msg": "association._run_reactor",
    "association.dimse.receive_primitive": "fsm.DT_2",
    "association.dimse.send_msg": "association.send_c_store",
    "association.dul._is_transport_event": "association.dul.run_reactor",
    "association.dul._read_pdu_data": "association.dul._is_transport_event",
    "association.dul._run_loop_delay": "association.dul.run_reactor",
    "association.dul.send_pdu": "association.dimse.send_msg",
    "message.data_set": "message.decode_msg",
}
USED = (
    "ae._servers",
    "association.dimse.message",
    "association.dimse.msg_queue",
    "association.dul._decode_pdu",
    "association.dul._recv_pdu",
    "association.dul.event_queue",
    "association.dul.idle_timer_expired",
    "association.dul.socket.socket",
    "association.dul.state_machine.current_state",
    "association.dul.to_user_queue",
    "config.LOG_HANDLER_LEVEL",
    "config.LOG_REQUEST_IDENTIFIERS",
    "config.LOG_RESPONSE_IDENTIFIERS",
    "config.STORE_SEND_CHUNKED_DATASET",
    "handler._create_association",
    "message.encoded_command_set",
)
# Replacing pynetdicom's reader on both sides is the point here, unlike in every other test.
HOOKED = [(evt.EVT_CONN_OPEN, lambda event: hooks.prepare_requestor(event.assoc))]


@pytest.fixture(scope="module")
def library():
    association = Association(ae := AE(), "acceptor")
    with socket.socket() as unconnected:
        association.set_socket(AssociationSocket(association, unconnected))
        parts = {"config": _config, "handler": RequestHandler, "message": DIMSEMessage()}
        yield SimpleNamespace(ae=ae, association=association, fsm=fsm, **parts)


@pytest.mark.parametrize("name", [*REPLACED, *USED])
def test_pynetdicom_still_has(library, name):
    attrgetter(name)(library)
    if user := REPLACED.get(name):
        assert f".{name.rpartition('.')[2]}" in inspect.getsource(attrgetter(user)(library))


def private_attributes(file):
    """Those of anything but `self`."""
    return {
        node.attr
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr.startswith("_")
        and not node.attr.startswith("__")
        and ast.unparse(node.value) != "self"
    }


def test_the_list_is_whole_and_no_other_module_reaches_in():
    named = {name.rpartition(".")[2] for name in (*REPLACED, *USED)}
    private = {name for name in named if name.startswith("_")}
    for file in (ROOT / "node").rglob("*.py"):
        if file.samefile(hooks.__file__):
            assert private_attributes(file) == private
        elif "pynetdicom" in (source := file.read_text()):
            assert not private_attributes(file) & private, file
            assert not any(word in source for word in (".dul", "_config.")), file


@pytest.fixture
def pacs(monkeypatch):
    """With the timer out of the way, a wake-up that is lost outlasts every time-out."""
    monkeypatch.setattr(hooks, "_TIMER_SECONDS", 90)
    receiver = Pacs(classes=[radiograph().SOPClassUID])
    receiver.handlers.append((evt.EVT_CONN_OPEN, lambda event: hooks.Connection(event.assoc)))
    with receiver:
        yield receiver


def test_each_message_wakes_the_thread_that_it_is_for(pacs):
    assert send(pacs.port, *[radiograph()] * 20, evt_handlers=HOOKED) == [0x0000] * 20
    wait_until(lambda: not pacs._ae.active_associations, "the release", 30)


def test_an_abort_wakes_both_sides(pacs):
    association = associate(pacs.port, evt_handlers=HOOKED)
    association.abort()
    wait_until(lambda: not (pacs._ae.active_associations or association.is_alive()), "the end", 30)


def test_descriptors_are_closed_without_a_collection(pacs):
    gc.collect()
    gc.disable()
    try:
        before = psutil.Process().num_fds()
        assert all(echo(pacs.port, evt_handlers=HOOKED) for _ in range(10))
        wait_until(lambda: psutil.Process().num_fds() <= before, "the sockets to close", 30)
    finally:
        gc.enable()
