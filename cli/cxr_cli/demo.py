"""`make demo`: a real chest goes through a real node, to a receiver that stands in for the PACS."""

import queue
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from PIL import Image
from pydicom import Dataset, dcmread
from pydicom.data import get_testdata_file
from pynetdicom import AE, evt

from cxr_node.logs import configure_logging
from cxr_node.sop_classes import RESULT_CLASSES

_PATIENCE_SECONDS = 120
_CONFIG = """\
data_dir = "data"

[listener]
port = {listener}
allowed_callers = ["PACS"]

[web]
port = {web}

[[destinations]]
name = "pacs"
host = "127.0.0.1"
port = {pacs}
ae_title = "PACS"
"""


def main(folder: Path) -> None:
    configure_logging()
    shutil.rmtree(folder / "data", ignore_errors=True)  # Else the chest would count as a repeat.
    folder.mkdir(exist_ok=True)
    ports = _free_ports("listener", "web", "pacs")
    config = folder / "node.toml"
    config.write_text(_CONFIG.format(**ports))
    chest = dcmread(str(get_testdata_file("RG1_UNCR.dcm")))
    log = folder / "node.log"
    with _receiver(ports["pacs"]) as received, _node(config, log) as node:
        print(f"Starting the node with {config} and pushing a chest X-ray to it...")
        _push(chest, ports["listener"], node)
        results = [received.get(timeout=_PATIENCE_SECONDS) for _ in range(2)]
        heatmap, report = sorted(results, key=lambda result: result.Modality == "SR")
        report.save_as(folder / "report.dcm", enforce_file_format=True)
        heatmap.save_as(folder / "heatmap.dcm", enforce_file_format=True)
        Image.fromarray(heatmap.pixel_array).save(folder / "heatmap.png")
        print(f"\nThe PACS received: {report.SeriesDescription}")
        print(f"  Structured Report  {folder / 'report.dcm'}")
        print(f"  Heatmap            {folder / 'heatmap.png'} (sent as heatmap.dcm)")
        # A leg too, to show what becomes of an image that is not a chest.
        _push(dcmread(str(get_testdata_file("RG3_UNCR.dcm"))), ports["listener"], node)
        if sys.stdin.isatty() and sys.stdout.isatty():
            _stay_up(node, log)
        else:
            program = Path(sys.executable).with_name("cxr-triage")
            print(f"\nFor the admin UI, run: {program} serve --config {config}")


def _stay_up(node: subprocess.Popen[bytes], log: Path) -> None:
    (link,) = re.findall(r"http\S+/welcome/\S+", log.read_text())
    with suppress(KeyboardInterrupt):
        print(f"\nOpen this link, choose a name and a password, and see the cases:\n  {link}")
        print("Press Ctrl-C to stop.", flush=True)
        node.wait()


def _free_ports(*names: str) -> dict[str, int]:
    with ExitStack() as stack:
        probes = {
            name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in names
        }
        return {name: probe.getsockname()[1] for name, probe in probes.items()}


@contextmanager
def _receiver(port: int) -> Iterator[queue.Queue[Dataset]]:
    received: queue.Queue[Dataset] = queue.Queue()

    def store(event: evt.Event) -> int:
        event.dataset.file_meta = event.file_meta
        received.put(event.dataset)
        return 0

    ae = AE("PACS")
    for sop_class in RESULT_CLASSES.values():
        ae.add_supported_context(sop_class)
    ae.start_server(("127.0.0.1", port), block=False, evt_handlers=[(evt.EVT_C_STORE, store)])
    try:
        yield received
    finally:
        ae.shutdown()


@contextmanager
def _node(config: Path, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-m", "cxr_cli", "serve", "--config", str(config)]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as node:
        try:
            yield node
        finally:
            node.terminate()


def _push(image: Dataset, port: int, node: subprocess.Popen[bytes]) -> None:
    ae = AE("PACS")
    ae.add_requested_context(image.SOPClassUID, image.file_meta.TransferSyntaxUID)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (association := ae.associate("127.0.0.1", port)).is_established:
        if node.poll() is not None or time.monotonic() > deadline:
            sys.exit("The node did not start: see node.log beside its config.")
        time.sleep(0.1)
    association.send_c_store(image)
    association.release()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
