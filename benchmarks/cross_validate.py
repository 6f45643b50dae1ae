"""Five folds by patient on the 1,125 images of the DarkCovidNet study.

python -m benchmarks.cross_validate DATA CHEST_CHECK.onnx OUT [--epochs N]
"""

import numpy as np

from benchmarks.public_data import ProgressLog, PublicData, load, training_arguments
from cxr_models.training.folds import cross_validate
from cxr_models.training.options import TrainingOptions


def main() -> None:
    arguments = training_arguments(__doc__)
    result = cross_validate(
        PublicData(arguments.data).chests("darkcovidnet"),
        load,
        arguments.out,
        TrainingOptions(epochs=arguments.epochs, minutes=arguments.minutes),
        progress=ProgressLog(),
        chest_check=arguments.chest_check,
    )
    print(f"{sum(result.images)} images")
    for name, accuracy in result.accuracy.items():
        balanced = np.mean(result.balanced_accuracy[name])
        spread = f"{np.mean(accuracy):.3f} ± {np.std(accuracy):.3f}"
        print(f"{name:11} accuracy {spread}, balanced {balanced:.3f}")


if __name__ == "__main__":
    main()
