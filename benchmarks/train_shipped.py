"""Train the shipped version on the public collection.

python -m benchmarks.train_shipped DATA OUT [--chest-check FILE] [--start DIR] [--minutes M]

`benchmarks.ship` then chooses its thresholds, and puts it in the package.
"""

import argparse
from pathlib import Path

from benchmarks.public_data import (
    LEFT_OUT,
    ProgressLog,
    PublicData,
    load,
    publisher,
)
from cxr_models.training.catalogue import CATALOGUE
from cxr_models.training.options import TrainingOptions
from cxr_models.training.pipeline import train
from cxr_models.version import ModelVersion

#: The others are side tasks, since their AUC on `external` is under 0.88.
SHIPPED = ("pneumonia", "covid19", "effusion", "cardiomegaly")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("data", "out", "--chest-check", "--start"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--minutes", type=float)
    arguments = parser.parse_args()
    chests = PublicData(arguments.data).chests()
    options = TrainingOptions(
        minutes=arguments.minutes,
        findings=tuple(finding for finding in CATALOGUE if finding.key in SHIPPED),
        start=arguments.start and ModelVersion.open(arguments.start),
    )
    examples = [chest for chest in chests if publisher(chest) not in LEFT_OUT]
    version = train(
        examples, load, arguments.out, options, ProgressLog(), chest_check=arguments.chest_check
    )
    print(version.id, version.manifest.metrics)


if __name__ == "__main__":
    main()
