"""`make demo`: a real chest goes through a real node, to a receiver that stands in for the PACS."""

import argparse
import os
import queue
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.resources import files
from pathlib import Path

from PIL import Image
from pydicom import Dataset, dcmread
from pynetdicom import AE, evt
from sqlalchemy import select

from cxr_models.version import SHIPPED, read_manifest
from cxr_node.dicom.sop_classes import RESULT_CLASSES
from cxr_node.logs import configure_logging
from cxr_node.results import wording
from cxr_node.settings import load_settings
from cxr_node.store import users
from cxr_node.store.database import Database
from cxr_node.store.tables import Case
from cxr_worker.analysis.case_records import reading_of

_PATIENCE_SECONDS = 120
_UNATTENDED_SECONDS = 60
_DATA = "demo-node"
_ABOUT_THE_SAMPLE = """\
The sample is a public test image with round masses in its lungs, and no known infection.
A flag on it shows that the lungs are dense: the networks cannot tell a mass from an infection."""
_CONFIG = """\
data_dir = "{data}"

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

_say = partial(print, flush=True)  # A script that stops the demo has still had every line.


def main() -> None:
    """Run the demo in the folder that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--wait",
        type=float,
        metavar="SECONDS",
        default=None if sys.stdout.isatty() else _UNATTENDED_SECONDS,
        help="Stop if nobody has used the link by then. "
        f"Default: never at a terminal, else {_UNATTENDED_SECONDS}.",
    )
    options = parser.parse_args()
    configure_logging()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the node stops too.
    for name in [name for name in os.environ if name.upper().startswith("CXR_TRIAGE_")]:
        del os.environ[name]  # They could point the demo at a real node's database or PACS.
    with suppress(KeyboardInterrupt):
        _run(options.folder, options.wait)


def _run(folder: Path, wait: float | None) -> None:
    shutil.rmtree(folder / _DATA, ignore_errors=True)  # Else the chest would count as a repeat.
    folder.mkdir(parents=True, exist_ok=True)
    config, log = folder / "node.toml", folder / "node.log"
    ports = _free_ports("listener", "web", "pacs")
    config.write_text(_CONFIG.format(data=_DATA, **ports))
    with _receiver(ports["pacs"]) as received, _node(config, log) as node:
        _say(f"Starting a node with {config} and pushing a chest X-ray to it...")
        _push("RG1_UNCR.dcm", ports["listener"], node)
        try:
            results = [received.get(timeout=_PATIENCE_SECONDS) for _ in range(2)]
        except queue.Empty:
            sys.exit(f"The node sent no result: see {log}.")
        db = Database(load_settings(config))
        _show(results, db, folder)
        _push("RG3_UNCR.dcm", ports["listener"], node)  # A leg, to show what becomes of one.
        link = (folder / _DATA / users.SET_UP_LINK_FILE).read_text().strip()
        _say(f"\nOpen this link, choose a name and a password, and see the cases:\n  {link}")
        if wait is None:
            _say("Press Ctrl-C to stop.")
        elif not _is_used_within(wait, db):
            program = Path(sys.executable).with_name("cxr-triage")
            _say(f"Stopped. To open the UI later: {program} serve --config {config}")
            return
        if node.wait():
            sys.exit(f"The node stopped: see {log}.")


def _show(results: list[Dataset], db: Database, folder: Path) -> None:
    heatmap, report = sorted(results, key=lambda result: result.Modality == "SR")
    report.save_as(folder / "report.dcm", enforce_file_format=True)
    heatmap.save_as(folder / "heatmap.dcm", enforce_file_format=True)
    Image.fromarray(heatmap.pixel_array).save(folder / "heatmap.png")
    with db.read() as session:
        case = session.scalars(select(Case)).one()
        reading = reading_of(session, case, read_manifest(SHIPPED)[1].findings)
    if reading is None:
        sys.exit(f"The chest was not analysed: {case.reason}")
    _say(f"\nThe PACS received: {report.SeriesDescription}")
    for each in reading.found_first:
        _say(f"  {wording.band_line(reading, each)} {wording.score_line(each)}")
    _say(f"  {wording.NOT_A_PROBABILITY} {wording.scope(reading)}\n\n{_ABOUT_THE_SAMPLE}\n")
    _say(f"  Structured Report  {folder / 'report.dcm'}")
    _say(f"  Heatmap            {folder / 'heatmap.png'} (sent as heatmap.dcm)")


def _is_used_within(seconds: float, db: Database) -> bool:
    _say(f"The demo stops in {seconds:g} s unless the link is used.")
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with db.read() as session:
            if users.has_admin(session):
                _say("The link was used, so the demo stays up until it is stopped.")
                return True
        time.sleep(0.25)
    return False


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
            node.wait()


def _push(sample: str, port: int, node: subprocess.Popen[bytes]) -> None:
    # From the pydicom-data package itself: pydicom's own look-up may go to the network.
    image = dcmread(str(files("data_store") / "data" / sample))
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
    main()
