"""The embedded node when it is idle, and when images come twice as fast as it can analyse them.

python -m tests.faults.overload [SECONDS]
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from pydicom.uid import generate_uid

from cxr_node.store.tables import Job
from tests.support.node import Site
from tests.support.pacs import Pacs, associate
from tests.support.radiographs import chest_pixels, radiograph

SENDERS = 4
MOST_IDLE_PERCENT = 1
MOST_MB, LARGEST_GROWTH_MB = 1000, 50


def send_paced(port, count, interval):
    image = radiograph(chest_pixels(1024))
    association = associate(port, [(image.SOPClassUID, image.file_meta.TransferSyntaxUID)])
    started = time.monotonic()
    for number in range(count):
        time.sleep(max(started + number * interval - time.monotonic(), 0))
        image.StudyInstanceUID, image.SOPInstanceUID = generate_uid(), generate_uid()
        assert association.send_c_store(image).get("Status") == 0x0000
    association.release()


def start_senders(pool, site, each, interval=0):
    return [pool.submit(send_paced, site.port, each, interval) for _ in range(SENDERS)]


def sustainable_rate(pool, site, each):
    started = time.monotonic()
    for sender in start_senders(pool, site, each):
        sender.result()
    site.wait_until_idle()
    return SENDERS * each / (time.monotonic() - started)


def idle_percent(node, seconds):
    time.sleep(5)  # The association to the PACS stays open for a little.
    before = sum(node.cpu_times()[:2])
    time.sleep(seconds)
    return 100 * (sum(node.cpu_times()[:2]) - before) / seconds


def overload(site, node, seconds):
    with ThreadPoolExecutor(SENDERS) as pool:
        sustainable_rate(pool, site, 3)  # The models load.
        rate = sustainable_rate(pool, site, 30)
        each, started, memory = round(2 * rate * seconds / SENDERS), time.monotonic(), []
        senders = start_senders(pool, site, each, seconds / each)
        while not all(sender.done() for sender in senders):
            memory.append(node.memory_info().rss >> 20)
            time.sleep(0.2)
        for sender in senders:
            sender.result()
    accepted = SENDERS * each / (time.monotonic() - started)
    early, late = max(memory[: len(memory) // 2]), max(memory)
    print(f"sustains {rate:.1f} studies a second on {os.cpu_count()} cores")
    print(f"accepted all {SENDERS * each} at {accepted / rate:.2f} times that rate")
    print(f"{len(site.rows(Job))} were left waiting; {early} MB by half-way, {late} MB by the end")
    site.wait_until_idle()
    return accepted > 1.9 * rate and late < MOST_MB and late - early <= LARGEST_GROWTH_MB


def main(seconds=30):
    with tempfile.TemporaryDirectory() as folder, Pacs() as pacs:
        site = Site(Path(folder), destinations=[pacs.destination])
        with site.process() as process:
            node = psutil.Process(process.popen.pid)
            kept_up = overload(site, node, seconds)
            idle = idle_percent(node, seconds)
            print(f"idle: {idle:.2f}% of a core")
            assert len({ds.SOPInstanceUID for ds in pacs.received}) == 2 * len(site.rows())
    sys.exit(0 if kept_up and idle < MOST_IDLE_PERCENT else "a limit was missed")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
