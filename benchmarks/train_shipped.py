"""Train the shipped version on the public collection.

python -m benchmarks.train_shipped DATA CHEST_CHECK.onnx OUT [--minutes M]
"""

from benchmarks.public_data import LEFT_OUT, ProgressLog, PublicData, load, training_arguments
from cxr_models.training.options import TrainingOptions
from cxr_models.training.pipeline import train


def main() -> None:
    arguments = training_arguments(__doc__)
    examples = [c for c in PublicData(arguments.data).chests() if c.source != LEFT_OUT]
    options = TrainingOptions(epochs=arguments.epochs, minutes=arguments.minutes)
    version = train(
        examples, load, arguments.out, options, ProgressLog(), chest_check=arguments.chest_check
    )
    print(version.id, version.manifest.thresholds, version.manifest.metrics)


if __name__ == "__main__":
    main()
