"""The command line, timed from outside.

python -m benchmarks.commands
"""

import resource
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.timing import milliseconds
from tests.support.cohort import write_cohort
from tests.support.node import PROGRAM, cli

_SIZES = (300, 2000)


def first_line(*arguments: str | Path) -> float:
    started = time.perf_counter()
    with subprocess.Popen([PROGRAM, *arguments], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        return time.perf_counter() - started


def report_rate(images: int, name: str, *arguments: str | Path) -> None:
    def processor_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, used = time.perf_counter(), processor_seconds()
    cli(name, *arguments).check_returncode()
    seconds = time.perf_counter() - started
    cores = (processor_seconds() - used) / seconds
    print(f"{name}, {images} images: {images / seconds:.1f} a second, on {cores:.1f} cores")


def main() -> None:
    print(f"--help: {milliseconds(lambda: cli('--help'), 5):.0f} ms")
    for images in _SIZES:
        with tempfile.TemporaryDirectory() as name:
            folder = write_cohort(Path(name) / "images", range(images))
            first = next(folder.rglob("*.dcm"))
            waits = sorted(first_line("analyse", "--json", first) for _ in range(5))
            print(f"analyse, first result: {waits[2]:.2f} s")
            report_rate(images, "analyse", "--json", folder)
            report_rate(images, "validate", folder, "--out", Path(name) / "report")


if __name__ == "__main__":
    main()
