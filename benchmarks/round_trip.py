"""From DCMTK's storescu starting until a PACS holds the report and the heatmap.

python -m benchmarks.round_trip [--distributed]
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from statistics import median

import psutil
from pynetdicom import evt

from benchmarks.studies import Studies
from cxr_node.network.hooks import Connection
from cxr_node.store.tables import Case
from tests.faults.cluster import cluster
from tests.support.node import Site
from tests.support.pacs import Pacs
from tests.support.programs import require

KINDS = (
    (700, "uncompressed"),
    (2500, "uncompressed"),
    (4300, "uncompressed"),
    (2825, "JPEG 12-bit"),
    (2825, "JPEG lossless"),
    (2825, "JPEG-LS"),
    (2825, "JPEG 2000"),
)
_SENDERS = 4


class TimingPacs(Pacs):
    """Notes only when each object arrives, since it shares the processor with the node."""

    def __init__(self) -> None:
        super().__init__()
        self.arrivals: SimpleQueue[float] = SimpleQueue()
        self.handlers = [
            (evt.EVT_C_STORE, self._note),
            (evt.EVT_CONN_OPEN, lambda event: Connection(event.assoc)),  # Or it would poll.
        ]

    def _note(self, _: evt.Event) -> int:
        self.arrivals.put(time.perf_counter())
        return 0


def exchange(site: Site, pacs: TimingPacs, studies: Studies, senders: int, each: int) -> float:
    """Return the seconds in which every study got both of its results."""
    batches = [[studies.write() for _ in range(each)] for _ in range(senders)]
    os.sync()
    command = [
        require("storescu"),
        studies.storescu_flag,
        "-aet",
        "PACS",
        "127.0.0.1",
        str(site.port),
    ]
    started = time.perf_counter()
    sending = [subprocess.Popen(command + batch, env={"TCP_NODELAY": "1"}) for batch in batches]
    arrivals = [pacs.arrivals.get(timeout=60) for _ in range(2 * senders * each)]
    for sender, batch in zip(sending, batches, strict=True):
        assert sender.wait() == 0
        for path in batch:
            path.unlink()
    return max(arrivals) - started


@contextmanager
def embedded(folder: Path, pacs: TimingPacs) -> Iterator[Site]:
    site = Site(folder, destinations=[pacs.destination])
    started = time.perf_counter()
    with site.process() as node:
        print(f"serve listens after {time.perf_counter() - started:.1f} s")
        yield site
        process = psutil.Process(node.popen.pid)
        peak = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
        time.sleep(4)  # The association to the PACS lingers.
        print(f"peak memory {int(peak) >> 10} MB, idle {process.cpu_percent(10):.1f}% of a core")


@contextmanager
def distributed(folder: Path, pacs: TimingPacs) -> Iterator[Site]:
    with cluster(folder, workers=1, pacs=pacs) as parts:
        yield parts.site


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--distributed", action="store_true")
    node = distributed if parser.parse_args().distributed else embedded
    with (
        tempfile.TemporaryDirectory() as name,
        TimingPacs() as pacs,
        node(Path(name), pacs) as site,
    ):
        for side, encoding in KINDS:
            studies, seconds = Studies(Path(name), side, encoding), []
            for _ in range(10):
                time.sleep(0.1)
                seconds.append(exchange(site, pacs, studies, 1, 1))
            cases = site.rows(Case)[-10:]
            rate = _SENDERS * 8 / exchange(site, pacs, studies, _SENDERS, 8)
            print(
                f"{side} px {encoding:14} median {median(seconds) * 1e3:4.0f} ms"
                f" (receive {median(case.receive_seconds for case in cases) * 1e3:.0f},"
                f" analyse {median(case.analyse_seconds for case in cases) * 1e3:.0f}),"
                f" burst {rate:4.1f} a second",
                flush=True,
            )


if __name__ == "__main__":
    main()
