"""A real Orthanc as the PACS."""

import io
import json
import urllib.request
from contextlib import suppress

import pydicom

from tests.support.processes import Process, free_port
from tests.support.programs import require

DICOMWEB_PLUGIN = "/usr/share/orthanc/plugins/libOrthancDicomWeb.so"
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Orthanc(Process):
    """Its AE title is PACS. `node_port` makes the node known to it as the modality `triage`."""

    def __init__(self, folder, node_port=None, **config):
        self.port, self.http_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.http_port}"
        self.headers = {}
        folder = folder / f"orthanc-{self.port}"
        folder.mkdir()
        defaults = {
            "StorageDirectory": str(folder),
            "DicomAet": "PACS",
            "DicomPort": self.port,
            "HttpPort": self.http_port,
            "RemoteAccessAllowed": False,
            "AuthenticationEnabled": False,
            "SyncStorageArea": False,
            "DicomModalities": {"triage": ["CXR_TRIAGE", "127.0.0.1", node_port]}
            if node_port
            else {},
        }
        file = folder / "orthanc.json"
        file.write_text(json.dumps(defaults | config))
        command = ["env", "TCP_NODELAY=1", require("Orthanc"), file]
        super().__init__(command, folder / "orthanc.log", self._answers)

    @property
    def destination(self):
        return {"name": "pacs", "host": "127.0.0.1", "port": self.port, "ae_title": "PACS"}

    def request(self, path, body=None, method=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with _direct.open(
            urllib.request.Request(self.url + path, data, self.headers, method=method), timeout=120
        ) as answer:
            content = answer.read()
            return json.loads(content) if "json" in answer.headers.get_content_type() else content

    def upload(self, source):
        """Store a data set, or the bytes of a file, and return Orthanc's id for it."""
        if not isinstance(source, bytes):
            source.save_as(buffer := io.BytesIO(), enforce_file_format=True)
            source = buffer.getvalue()
        return self.request("/instances", source)["ID"]

    def push_to_node(self, *ids):
        self.request("/modalities/triage/store", {"Resources": ids, "Synchronous": True})

    def study(self, uid):
        """Every instance that it holds of a study."""
        ids = self.request("/tools/find", {"Level": "Instance", "Query": {"StudyInstanceUID": uid}})
        return [
            pydicom.dcmread(io.BytesIO(self.request(f"/instances/{each}/file"))) for each in ids
        ]

    def _answers(self):
        with suppress(OSError):
            return self.request("/system")
