"""Thousands of studies through the distributed node, while its parts fail at random.

python -m tests.faults.soak [STUDIES] [SEED]
"""

import copy
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import psutil
from pydicom.uid import generate_uid

from cxr_node.status import Status
from tests.faults.cluster import cluster
from tests.support.pacs import send, send_until_accepted
from tests.support.processes import wait_until
from tests.support.radiographs import chest_pixels, radiograph

BATCH = 10
LARGEST_GROWTH = {"MB": 30, "files": 10}


def faults(parts):
    """How to cause and end each fault. The first worker is spared, to be measured."""

    def restart(part):
        return part.kill, part.start

    def freeze(part):
        return lambda: part.signal(signal.SIGSTOP), lambda: part.signal(signal.SIGCONT)

    pacs = parts.pacs
    return {
        "listener killed": restart(parts.listener),
        "worker killed": restart(parts.workers[1]),
        "Redis killed": restart(parts.redis),
        "Redis flushed": (parts.redis.flush, lambda: None),
        "Redis frozen": freeze(parts.redis),
        "PostgreSQL killed": restart(parts.database),
        "Triton killed": restart(parts.triton),
        "Triton hanging": (parts.triton.hang, parts.triton.resume),
        "PACS down": (pacs.stop, pacs.start),
        "PACS refusing": (
            lambda: setattr(pacs, "status", 0xA700),
            lambda: setattr(pacs, "status", 0),
        ),
        "PACS hanging": (pacs.responsive.clear, pacs.responsive.set),
    }


def usage(process):
    found = psutil.Process(process.popen.pid)
    return {"MB": found.memory_info().rss >> 20, "files": found.num_fds()}


def send_studies(parts, template, repeats):
    """Send a batch until each image is accepted, then some of them again."""
    images = [copy.deepcopy(template) for _ in range(BATCH)]
    for image in images:
        image.StudyInstanceUID, image.SOPInstanceUID = generate_uid(), generate_uid()
    for image, status in zip(images, send(parts.site.port, *images), strict=True):
        if status != 0x0000:
            send_until_accepted(parts.site.port, image)
    for image in images[:repeats]:
        send_until_accepted(parts.site.port, image)
    # Modalities do not send a day's work at once, and this way faults meet every step.
    wait_until(lambda: len(parts.pacs.received) >= 2 * len(parts.sent) - 200, "results", 600)
    parts.sent += [image.StudyInstanceUID for image in images]


def soak(folder, studies, seed):
    chance, template = random.Random(seed), radiograph(chest_pixels(512))
    caused, samples, started = Counter(), defaultdict(list), time.monotonic()
    with cluster(folder) as parts, ThreadPoolExecutor(3) as pool:
        parts.sent, menu = [], faults(parts)
        sending = [
            pool.submit(send_studies, parts, template, chance.randrange(2))
            for _ in range(studies // BATCH)
        ]
        while not all(each.done() for each in sending):
            time.sleep(chance.uniform(5, 15))
            samples["worker"].append(usage(parts.workers[0]))
            samples[f"listener {parts.listener.popen.pid}"].append(usage(parts.listener))
            name = min(menu, key=lambda each: (caused[each], chance.random()))
            caused[name] += 1
            print(f"{len(parts.sent):6} sent; {samples['worker'][-1]}; {name}", flush=True)
            cause, end = menu[name]
            cause()
            time.sleep(chance.uniform(0.5, 7))
            end()
        for each in sending:
            each.result()
        parts.site.wait_until_idle()
        statuses = Counter(case.status for case in parts.site.rows())
        held = Counter(
            study
            for study, _ in {(ds.StudyInstanceUID, ds.SOPInstanceUID) for ds in parts.pacs.received}
        )

    lost = sum(held[study] < 2 for study in parts.sent)
    doubled = sum(held[study] > 2 for study in parts.sent)
    seconds = time.monotonic() - started
    print(f"{len(parts.sent)} studies and {caused.total()} faults in {seconds:.0f} s")
    repeats = len(parts.pacs.received) - held.total()
    print(f"{lost} lost, {doubled} doubled, {repeats} objects repeated under their UID")
    print(f"{parts.pacs.altered_repeats()} of those repeats differed from the first copy")
    print("cases:", ", ".join(f"{count} {status}" for status, count in statuses.items()))
    sound = lost == doubled == parts.pacs.altered_repeats() == 0
    sound &= statuses == {Status.ANALYSED: len(parts.sent)}
    for name, series in samples.items():
        quarter = len(series) // 4
        for unit, allowed in LARGEST_GROWTH.items() if quarter >= 2 else ():
            early, late = (
                median(each[unit] for each in part)
                for part in (series[quarter : 2 * quarter], series[-quarter:])
            )
            print(f"{name}: {early:.0f} {unit} in its second quarter, {late:.0f} in its last")
            sound &= late - early <= allowed
    return sound


def main(studies=5000, seed=0):
    folder = Path(tempfile.mkdtemp(prefix="cxr-soak-"))
    print(f"The logs are in {folder}, which is removed if all goes well.", flush=True)
    if not soak(folder, studies, seed):
        sys.exit("the soak failed")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
