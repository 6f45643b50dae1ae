"""Time every page and filter of a whole embedded node that holds 1,000,000 cases.

    python -m benchmarks.ui FOLDER

The first run builds the store in FOLDER (3 GB), and later runs reuse it. It exits with 1
if any page takes more than 200 ms at the 95th percentile. It also reports the time to the first
C-ECHO, the use of the processor at rest and the memory.
"""

import argparse
import http.client
import subprocess
import sys
import time
import uuid
from datetime import timedelta
from pathlib import Path

import numpy as np
import psutil
from sqlalchemy import select

from benchmarks.ui_cases import fill
from cxr_cli.site import open_site
from cxr_node.store import Store, credentials, policies
from cxr_node.store.admin_tables import UserRole
from cxr_node.store.tables import Case, now
from tests.support.pacs import echo
from tests.support.processes import accepts_connections, free_port, wait_until

TARGET_MS = 200
REST_SECONDS = 15


def addresses(store: Store) -> list[str]:
    with store.db.read() as session:
        case = session.scalars(select(Case).where(Case.image.is_not(None))).one()
        keys = list(policies.current(session).thresholds)
    year_ago = now().date() - timedelta(days=365)
    device = "device=Maker+/+Model+/+ROOM-7"
    filters = [
        *(f"outcome={each}" for each in ("flagged", "unflagged", "declined", "failed", "queued")),
        *(f"reviewed={each}" for each in ("no", "yes", "disagreed")),
        *(f"search={each}" for each in (case.patient_id, case.accession, "bakoma", "ba", "bako")),
        *("sender=PACS1", "sender=RARE", device, "version=earlier", "models=disagree"),
        *("order=newest", f"since={year_ago}", f"until={year_ago}"),
        *("delivery=unfinished", "delivery=failing", "origin=live", "search=%235000"),
        *(f"finding={key}" for key in (keys[0], keys[-1])),
        f"after={year_ago.toordinal() << 33}",
        f"sender=RARE&outcome=failed&reviewed=yes&models=disagree&{device}",
    ]
    searches = [
        *("actor=node", "actor=user:3", "action=failed", "case=5000", "without_cases=on"),
        *("actor=node&action=received", "text=nowhere", f"until={year_ago}", "before=100000"),
        f"action=reviewed&actor=user:3&text=pacs&since={year_ago}",
    ]
    return [
        *("/", "/cases", *(f"/cases?{each}" for each in filters)),
        *("/cases/5000", f"/cases/{case.id}", f"/cases/{case.id}/picture.png"),
        "/cases/5000?sender=RARE",
        *("/monitoring", "/monitoring?period=year", f"/monitoring?period=year&{device}"),
        *("/thresholds", f"/thresholds?rows.{keys[0]}.flag=30", "/models", "/users", "/labels"),
        *("/audit", *(f"/audit?{each}" for each in searches)),
        *("/api/status", "/api/cases", "/metrics"),
    ]


class Client:
    def __init__(self, port: int, token: str, server: psutil.Process) -> None:
        self._port, self._token, self._server = port, token, server

    def open(self, address: str) -> http.client.HTTPResponse:
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=600)
        connection.request("GET", address, headers={"Authorization": f"Bearer {self._token}"})
        response = connection.getresponse()
        assert response.status == 200, f"{address}: {response.status}"
        return response

    def cpu_seconds(self) -> float:
        return float(sum(self._server.cpu_times()[:2]))

    def time_page(self, address: str, repeats: int) -> float:
        times, cpu = [], self.cpu_seconds()
        for _ in range(repeats):
            started = time.perf_counter()
            self.open(address).read()
            times.append(1000 * (time.perf_counter() - started))
        cpu = 1000 * (self.cpu_seconds() - cpu) / repeats
        median, slow = np.percentile(times, [50, 95])
        print(f"{median:7.0f}{slow:7.0f}{max(times):7.0f}{cpu:7.0f}  {address}", flush=True)
        return float(slow)

    def time_export(self, address: str, megabytes: int = 30) -> None:
        before, started = self._server.memory_info().rss, time.perf_counter()
        with self.open(address) as response:
            response.read(1)
            first = 1000 * (time.perf_counter() - started)
            rows = sum(response.read(1 << 20).count(b"\n") for _ in range(megabytes))
            rate = rows / (time.perf_counter() - started)
            grown = (self._server.memory_info().rss - before) >> 20
        print(f"{address}: first byte in {first:.0f} ms, {rate:,.0f} rows/s, memory {grown:+} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=25)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    port, listener = free_port(), free_port()
    config = options.folder / "node.toml"
    config.write_text(
        f'data_dir = "data"\nweb.port = {port}\nlistener.port = {listener}\n'
        f"destinations = [{{port = {free_port()}}}]\n"  # Nothing is due to it.
    )
    settings, store = open_site(config)
    with store.db.read() as session:
        empty = session.scalar(select(Case.id).limit(1)) is None
    if empty:
        fill(settings, store, options.cases)
    with store.db.write() as session:
        token = credentials.create_token(session, "benchmark", uuid.uuid4().hex, UserRole.ADMIN, 1)

    command = [sys.executable, "-m", "cxr_cli", "serve", "--config", str(config)]
    started = time.perf_counter()
    with subprocess.Popen(command) as server:
        try:
            client = Client(port, token, process := psutil.Process(server.pid))
            wait_until(lambda: accepts_connections(listener) and echo(listener), "the node")
            print(f"C-ECHO answered after {time.perf_counter() - started:.1f} s")
            started = time.perf_counter()
            client.open("/cases").read()
            print(f"the first page: {time.perf_counter() - started:.1f} s")
            time.sleep(5)  # The models are still loading.
            print(" median    p95    max    CPU  (ms)")
            worst = max(client.time_page(each, options.repeats) for each in addresses(store))
            cpu = client.cpu_seconds()
            time.sleep(REST_SECONDS)
            print(f"at rest: {(client.cpu_seconds() - cpu) / REST_SECONDS:.2%} of a core")
            client.time_export("/cases.csv")
            client.time_export("/audit.csv")
            print(f"slowest p95 {worst:.0f} ms; memory {process.memory_info().rss >> 20} MB")
        finally:
            server.terminate()
    sys.exit(worst > TARGET_MS)


if __name__ == "__main__":
    main()
