"""Every use of pynetdicom's private parts. tests/node/test_hooks.py names each, for upgrades."""

import select
import socket
import ssl
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import lru_cache, partial
from io import BytesIO
from typing import Any

from pynetdicom import AE, _config, evt
from pynetdicom.association import Association
from pynetdicom.dimse import DIMSEServiceProvider
from pynetdicom.dimse_messages import DIMSEMessage
from pynetdicom.pdu import A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.service_class_n import StorageCommitmentServiceClass
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from cxr_node.network import pace, pdus
from cxr_node.network.pdus import PduType, ProtocolError

_config.LOG_HANDLER_LEVEL = "none"  # Its handlers format every PDU, even when nothing is logged.
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False
_config.STORE_SEND_CHUNKED_DATASET = True  # A path is then sent as the very bytes that it holds.

# The state machine's names, from PS3.8 9.2.
_REQUEST_RECEIVED, _CONNECTION_CLOSED, _INVALID_PDU = "Evt6", "Evt17", "Evt19"
_AWAITING_CLOSE = "Sta13"

_TIMER_SECONDS = 0.1  # Time-outs wake nobody, so they are still looked for.
_ABORT_SECONDS = 0.5  # For an A-ABORT to go out before the connection is cut.
_LARGEST_COMMAND = 1 << 16
# A sender makes the same request every time, often of 128 contexts, which take 10 ms to parse.
_REMEMBERED_REQUESTS, _LARGEST_REMEMBERED = 32, 1 << 15


class Connection:
    """Reads an association's PDUs in pynetdicom's place, and keeps the cause of a failure.

    Its own reader takes 4 KB at a time, of whatever length a peer claims, for however long.
    """

    def __init__(self, association: Any) -> None:
        self.fault: str | None = None
        self.calling_title = ""
        self._association = association
        self._dul = dul = self._association.dul
        self._socket: socket.socket = dul.socket.socket
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.settimeout(association.network_timeout)
        self._pdus = pdus.read_pdus(self._socket)
        self._pace = pace.Pace(self._association.network_timeout)
        self._last_read = time.monotonic()
        dul._read_pdu_data = self._read
        association.bind(evt.EVT_ABORTED, self._aborted)
        with suppress(OSError):  # With no descriptors to spare, the association still works.
            _Waker(association)  # It is kept by the hooks that it sets.

    def fail(self, fault: str | None, event: str = _INVALID_PDU) -> None:
        """Abort, from the thread that reads."""
        self.fault = self.fault or fault
        self._dul.event_queue.put(event)
        if self._association.is_acceptor and not self._association.requestor.primitive:
            self._dul.to_user_queue.put(None)  # Else it keeps its slot, awaiting a request.

    def cut(self, fault: str) -> None:
        """Hang up, from any thread."""
        self.fault = self.fault or fault
        pace.cut(self._socket)

    def _read(self) -> None:
        try:
            data = next(self._pdus)
            self._keep_pace(len(data))
            pdu, event = self._decode(data)
        except ProtocolError as error:
            self.fail(str(error))
        except TimeoutError:
            self.fail("was too slow", _CONNECTION_CLOSED)
        except OSError, EOFError, StopIteration:
            expected = self._dul.state_machine.current_state == _AWAITING_CLOSE
            self.fail(None if expected else "hung up without releasing", _CONNECTION_CLOSED)
        else:
            self._dul._recv_pdu.put(pdu)
            self._dul.event_queue.put(event)

    def _keep_pace(self, count: int) -> None:
        """pynetdicom's idle timer bounds one PDU. This bounds a message of endless small ones."""
        before, self._last_read = self._last_read, time.monotonic()
        if self._association.dimse.message is None:
            self._pace = pace.Pace(self._association.network_timeout)
        else:
            self._pace.keep(count, self._last_read - before)

    def _decode(self, data: bytearray) -> tuple[Any, str]:
        kind = PduType(data[0])
        if kind is PduType.ABORT:
            self.fault = self.fault or "sent an abort"
        try:
            if kind is PduType.ASSOCIATE_RQ:
                self.calling_title = self.calling_title or pdus.calling_title(data)
                parse = _remembered_request if len(data) <= _LARGEST_REMEMBERED else _request
                return parse(bytes(data)), _REQUEST_RECEIVED
            source = pdus.repaired(bytes(data)) if kind is PduType.ASSOCIATE_AC else data
            pdu, event = self._dul._decode_pdu(source)
            if kind is not PduType.DATA:
                pdu.to_primitive()  # A failure in the state machine would end its thread.
        except Exception as error:  # pynetdicom raises many types.
            raise ProtocolError(f"sent a malformed {kind.name.replace('_', '-')} PDU") from error
        return pdu, event

    def _aborted(self, _: evt.Event) -> None:
        """pynetdicom now waits for its reader, which a slow peer may hold in a PDU for ever."""
        # A requestor aborts of itself only when it has waited too long.
        waited = self._association.is_requestor or self._dul.idle_timer_expired()
        self.fault = self.fault or ("was silent or too slow" if waited else "broke the protocol")
        timer = threading.Timer(_ABORT_SECONDS, pace.cut, [self._socket])
        timer.daemon = True
        timer.start()


def _request(data: bytes) -> Any:
    request: Any = A_ASSOCIATE_RQ()
    request.decode(pdus.repaired(data))
    primitive = request.to_primitive()
    request.to_primitive = lambda: copy(primitive)
    return request


# Only parsing is spared: every request is judged afresh.
_remembered_request = lru_cache(_REMEMBERED_REQUESTS)(_request)


class _Provider(DIMSEServiceProvider):
    """Aborts on a message that cannot be read, where pynetdicom's thread would die."""

    def __init__(self, association: Association, connection: Connection) -> None:
        super().__init__(association)
        self._connection = connection

    def receive_primitive(self, primitive: P_DATA) -> None:
        if self.message and self.message.encoded_command_set.tell() > _LARGEST_COMMAND:
            self._connection.fail("sent a command that is too large")
            return
        try:
            super().receive_primitive(primitive)
        except Exception:  # noqa: BLE001 - pydicom raises many types
            self._connection.fail("sent a malformed message")


class _AcceptorProvider(_Provider):
    """Gives each message a buffer of our own to write its data set to."""

    new_buffer: Callable[[DIMSEMessage], BytesIO]

    def receive_primitive(self, primitive: P_DATA) -> None:
        if self.message is None:
            self.message = DIMSEMessage()
            self.message.data_set = self.new_buffer(self.message)
        super().receive_primitive(primitive)


class _RequestorProvider(_Provider):
    """Keeps pynetdicom's reactor off the queue, where under load it can swallow a response."""

    def __init__(self, association: Association, connection: Connection) -> None:
        super().__init__(association, connection)
        self._sending = threading.Lock()

    def get_msg(self, block: bool = False) -> Any:
        return super().get_msg(block) if block else (None, None)

    def send_msg(self, primitive: Any, context_id: int) -> None:
        with self._sending:  # Else the answer to a report could land in the middle of a C-STORE.
            super().send_msg(primitive, context_id)


def prepare_acceptor(
    association: Association, new_buffer: Callable[[DIMSEMessage], BytesIO]
) -> Connection:
    """Take over an incoming association before it starts."""
    connection = Connection(association)
    association.dimse = provider = _AcceptorProvider(association, connection)
    provider.new_buffer = new_buffer
    return connection


def prepare_requestor(association: Any) -> Connection:
    """Take over an outgoing association once its connection is open."""
    connection = Connection(association)
    association.dimse = _RequestorProvider(association, connection)
    association._serve_request = partial(_serve_report, association)
    return connection


def _serve_report(association: Association, request: Any, context_id: int) -> None:
    """pynetdicom's own way resets a flag on which a C-STORE may be waiting, and so hangs it."""
    for context in association.accepted_contexts:
        if context.context_id == context_id:
            StorageCommitmentServiceClass(association).SCP(request, context)


def unserved_buffers(association: Association) -> list[object]:
    """The data sets, whole or not, that an association which has ended never handed on."""
    dimse = association.dimse
    queued = [getattr(request, "DataSet", None) for _, request in list(dimse.msg_queue.queue)]
    return [*queued, dimse.message and dimse.message.data_set]


class AssociationServer(ThreadedAssociationServer):
    """Leaves it to a subclass to start each association."""

    def __init__(self, ae: AE, *args: Any, **kwargs: Any) -> None:
        super().__init__(ae, *args, **kwargs)
        ae._servers.append(self)  # As AE.start_server does, which takes no server class.

    def new_association(self, request: socket.socket, client_address: Any) -> Association:
        """The association for an accepted connection, not yet started."""
        return _IdleHandler(request, client_address, self)._create_association()


class _IdleHandler(RequestHandler):
    def handle(self) -> None:
        pass


class _Waker(threading.Event):
    """Lets an association's two threads sleep until there is work.

    pynetdicom has each look for work every millisecond, which delays every message and takes the
    interpreter's lock from analysis. This stands in for the checkpoint passed on each round.
    """

    def __init__(self, association: Any) -> None:
        super().__init__()
        self.set()
        self._association, self._dul = association, association.dul
        self._received, self._ringing = threading.Event(), threading.Lock()
        self._heard, self._told = socket.socketpair()
        self._told.setblocking(False)
        self._hang_up = weakref.finalize(self, _close, self._heard, self._told)

        dul = self._dul
        self._read, self._queue = dul._is_transport_event, dul.send_pdu
        self._delay, dul._run_loop_delay = dul._run_loop_delay, 0
        dul._is_transport_event, dul.send_pdu = self._wait_then_read, self._queue_then_ring
        association._reactor_checkpoint = self
        association.bind(evt.EVT_CONN_CLOSE, self._closed)

    def wait(self, timeout: float | None = None) -> bool:
        self._received.clear()
        if self._hang_up.alive and not self._has_received():
            self._received.wait(_TIMER_SECONDS)
        return super().wait(timeout)

    def _has_received(self) -> bool:
        return not (self._association.dimse.msg_queue.empty() and self._dul.to_user_queue.empty())

    def _wait_then_read(self) -> bool:
        if self._has_received():
            self._received.set()
        dul, connection = self._dul, self._dul.socket.socket
        decrypted = isinstance(connection, ssl.SSLSocket) and connection.pending()
        closing = connection is None or dul.state_machine.current_state == _AWAITING_CLOSE
        if dul.event_queue.empty() and not (decrypted or closing):
            with suppress(OSError, ValueError):  # Closed meanwhile, as reading will find.
                watch = select.poll()
                for each in (connection, self._heard):
                    watch.register(each, select.POLLIN)
                if self._heard.fileno() in dict(watch.poll(_TIMER_SECONDS * 1000)):
                    self._heard.recv(4096)
        return bool(self._read())

    def _queue_then_ring(self, primitive: Any) -> None:
        self._queue(primitive)
        with self._ringing, suppress(OSError):  # If it is full it rings already.
            self._told.send(b"!")

    def _closed(self, _: evt.Event) -> None:
        self._dul._is_transport_event, self._dul._run_loop_delay = self._read, self._delay
        with self._ringing:
            self._hang_up()
        self._received.set()


def _close(*sockets: socket.socket) -> None:
    for each in sockets:
        each.close()
