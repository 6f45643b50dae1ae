"""Where the time of one analysis goes.

python -m benchmarks.steps
"""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.studies import ENCODINGS, Studies
from benchmarks.timing import milliseconds
from cxr_models.reader import Reader
from cxr_models.version import ModelVersion, Thresholds
from cxr_node.pixels import open_image
from cxr_node.results.kinds import ResultKind
from cxr_node.store.spool import Spool
from cxr_worker.analysis.outcome import analyse, results_of


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        paths = {each: Studies(Path(name), 3000, each).write() for each in ENCODINGS}
        steps = {f"decode, {each}": partial(open_image, path) for each, path in paths.items()}
        reader, image = Reader(ModelVersion.shipped()), open_image(paths["uncompressed"])
        flagged = analyse(lambda: image, reader, Thresholds(flag=0, covid19=1))
        build = partial(results_of, flagged, image.dataset, model_version=reader.version.id)
        objects = [each.data for each in build([ResultKind.SR, ResultKind.HEATMAP])]
        steps |= {
            "chest check": partial(reader.lungs, image.picture),
            "chest check, models and heat": partial(reader.read, image.picture),
            "build the report": partial(build, [ResultKind.SR]),
            "build the heatmap": partial(build, [ResultKind.HEATMAP]),
            "store both durably": partial(Spool(Path(name)).put_all, objects),
        }
        for step, call in steps.items():
            print(f"{step:30}{milliseconds(call):6.1f} ms")


if __name__ == "__main__":
    main()
