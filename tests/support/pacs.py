"""A receiver that notes what it is sent and can be made to misbehave, and a sender.

Both are plain pynetdicom, so that a fault in the product's network code cannot cancel itself out.
"""

import hashlib
import socket
import threading
from collections import defaultdict

from pydicom.uid import Comprehensive3DSRStorage, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import AE, evt
from pynetdicom.sop_class import Verification

from cxr_node.dicom.sop_classes import RESULT_CLASSES
from tests.support.processes import free_port, wait_until


def _no_delay(event):
    event.assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _keep_responses(event):
    """On a busy machine, pynetdicom's reactor can take a response that a sender is waiting for."""
    take = event.assoc.dimse.get_msg
    event.assoc.dimse.get_msg = lambda block=False: take(block) if block else (None, None)


class Pacs:
    def __init__(
        self, name="pacs", classes=None, syntaxes=(ExplicitVRLittleEndian, ImplicitVRLittleEndian)
    ):
        self.name, self.port = name, free_port()
        self.status = 0x0000
        self.responsive = threading.Event()  # Clear it to hang after storing, before answering.
        self.responsive.set()
        self.attempts = 0
        self.received = []  # In order, repeats included, without pixels.
        self._digests = defaultdict(set)
        self.handlers = [(evt.EVT_C_STORE, self._store), (evt.EVT_CONN_OPEN, _no_delay)]
        self._ae, self._server = AE("PACS"), None
        self._ae.maximum_pdu_size = 0
        classes = classes or (*RESULT_CLASSES.values(), Comprehensive3DSRStorage)
        for sop_class in (Verification, *classes):
            self._ae.add_supported_context(sop_class, list(syntaxes))

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    @property
    def destination(self):
        return {"name": self.name, "host": "127.0.0.1", "port": self.port, "ae_title": "PACS"}

    def start(self):
        address = "127.0.0.1", self.port
        self._server = self._ae.start_server(address, block=False, evt_handlers=self.handlers)
        return self

    def stop(self):
        self.responsive.set()
        server, self._server = self._server, None
        if server:  # First, or a caller whose association is aborted would open another.
            server.shutdown()
        self._ae.shutdown()

    def results(self, source):
        """The distinct objects that it holds in an image's study."""
        study = source.StudyInstanceUID
        return list(
            {ds.SOPInstanceUID: ds for ds in self.received if ds.StudyInstanceUID == study}.values()
        )

    def wait_for(self, sources, each=2):
        wait_until(lambda: all(len(self.results(ds)) >= each for ds in sources), "the results", 240)

    def assert_one_set_each(self, sources):
        """Nothing lost, nothing doubled, and every repeat the same to the byte."""
        self.wait_for(sources)
        for source in sources:
            assert sorted(ds.Modality == "SR" for ds in self.results(source)) == [False, True]
        assert not self.altered_repeats()

    def altered_repeats(self):
        return sum(len(digests) - 1 for digests in self._digests.values())

    def _store(self, event):
        self.attempts += 1
        status = self.status
        if status == 0x0000:
            dataset = event.dataset
            dataset.pop("PixelData", None)
            self._digests[dataset.SOPInstanceUID].add(
                hashlib.sha256(event.encoded_dataset()).digest()
            )
            self.received.append(dataset)
        self.responsive.wait()
        return status


def associate(
    port,
    contexts=((Verification, ImplicitVRLittleEndian),),
    caller="PACS",
    called="CXR_TRIAGE",
    **options,
):
    ae = AE(caller)
    ae.acse_timeout = ae.dimse_timeout = ae.network_timeout = 60
    for sop_class, syntax in contexts:
        ae.add_requested_context(sop_class, syntax)
    handlers = options.pop("evt_handlers", None) or [
        (evt.EVT_CONN_OPEN, _no_delay),
        (evt.EVT_CONN_OPEN, _keep_responses),
    ]
    return ae.associate("127.0.0.1", port, ae_title=called, evt_handlers=handlers, **options)


def echo(port, **options):
    association = associate(port, **options)
    answered = association.is_established and association.send_c_echo().get("Status") == 0
    association.release()
    return answered


def send(port, *datasets, **options):
    """C-STORE these on one association. Return each one's status, or None if it got none."""
    contexts = dict.fromkeys((ds.SOPClassUID, ds.file_meta.TransferSyntaxUID) for ds in datasets)
    association, statuses = associate(port, contexts, **options), []
    for dataset in datasets:
        try:
            statuses.append(association.send_c_store(dataset).get("Status"))
        except RuntimeError:
            statuses.append(None)
    association.release()
    return statuses


def send_until_accepted(port, dataset):
    """As a modality does: again and again until the answer is success."""
    wait_until(lambda: send(port, dataset) == [0x0000], "the node to accept an image", 240)
