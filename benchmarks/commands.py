"""The command line, timed from outside.

python -m benchmarks.commands
"""

import resource
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.studies import Studies
from benchmarks.timing import milliseconds
from tests.support.node import PROGRAM, cli

_IMAGES = 300


def first_line(*arguments: str | Path) -> float:
    started = time.perf_counter()
    with subprocess.Popen([PROGRAM, *arguments], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        return time.perf_counter() - started


def report_rate(name: str, *arguments: str | Path) -> None:
    def processor_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, used = time.perf_counter(), processor_seconds()
    cli(*arguments).check_returncode()
    seconds = time.perf_counter() - started
    cores = (processor_seconds() - used) / seconds
    print(f"{name}: {_IMAGES / seconds:.1f} images a second, on {cores:.1f} cores")


def main() -> None:
    print(f"--help: {milliseconds(lambda: cli('--help'), 5):.0f} ms")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name) / "images"
        folder.mkdir()
        studies = Studies(folder, 1024)
        paths = [studies.write() for _ in range(_IMAGES)]
        waits = sorted(first_line("analyse", "--json", paths[0]) for _ in range(5))
        print(f"analyse, first result: {waits[2]:.2f} s")
        report_rate("analyse", "analyse", "--json", folder)
        labels = Path(name) / "labels.csv"
        rows = (f"{path},{'pneumonia' if n % 2 else 'normal'},P{n}" for n, path in enumerate(paths))
        labels.write_text("\n".join(["path,label,patient", *rows]))
        report_rate("validate", "validate", labels, "--out", Path(name) / "report")


if __name__ == "__main__":
    main()
