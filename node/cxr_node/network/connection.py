"""What every association of ours needs beyond pynetdicom's defaults."""

import socket
from typing import Any

from pydicom import config
from pydicom.uid import UID
from pynetdicom import AE, _config, evt

from cxr_node.dicom.equipment import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from cxr_node.network.waking import wake_on_work

MAX_PDU_BYTES = 1 << 20
# Some senders ignore the announced maximum, so there is room above it before we hang up.
_LARGEST_PDU_READ = 32 * MAX_PDU_BYTES

_config.LOG_HANDLER_LEVEL = "none"  # Its handlers format every PDU, even when nothing is logged.
# Its checks would only warn, and a message meets each UID many times.
config.settings.reading_validation_mode = config.IGNORE


def application_entity(title: str, timeout: float) -> AE:
    ae = AE(title)
    ae.implementation_class_uid = UID(IMPLEMENTATION_CLASS_UID)
    ae.implementation_version_name = IMPLEMENTATION_VERSION_NAME
    ae.maximum_pdu_size = MAX_PDU_BYTES
    ae.connection_timeout = ae.acse_timeout = ae.dimse_timeout = ae.network_timeout = timeout
    return ae


def tune(event: evt.Event) -> None:
    """Handle EVT_CONN_OPEN: no delay, a deadline on each read and write, and large reads."""
    wake_on_work(event.assoc)
    transport: Any = event.assoc.dul.socket
    connection: socket.socket = transport.socket
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # pynetdicom leaves it blocking, so a peer that stalls within a PDU would hold it for ever.
    connection.settimeout(event.assoc.network_timeout)

    def receive(size: int) -> bytearray:
        if size > _LARGEST_PDU_READ:
            raise ConnectionError("PDU is too large")
        data, filled = bytearray(size), 0
        with memoryview(data) as view:
            while filled < size and (count := connection.recv_into(view[filled:])):
                filled += count
        del data[filled:]
        return data

    transport.recv = receive  # Its own reads 4 KB at a time, of whatever length a peer claims.
