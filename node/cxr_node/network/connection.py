"""The application entity that every association of ours starts from."""

from pydicom import config
from pydicom.uid import UID
from pynetdicom import AE

from cxr_node.dicom.equipment import IMPLEMENTATION_CLASS_UID, IMPLEMENTATION_VERSION_NAME
from cxr_node.network.pdus import MAX_PDU_BYTES

# Its checks would only warn, and a message meets each UID many times.
config.settings.reading_validation_mode = config.IGNORE


def application_entity(title: str, timeout: float) -> AE:
    """An AE that names this product, and waits `timeout` seconds for anything."""
    ae = AE(title)
    ae.implementation_class_uid = UID(IMPLEMENTATION_CLASS_UID)
    ae.implementation_version_name = IMPLEMENTATION_VERSION_NAME
    ae.maximum_pdu_size = MAX_PDU_BYTES
    ae.connection_timeout = ae.acse_timeout = ae.dimse_timeout = ae.network_timeout = timeout
    return ae
