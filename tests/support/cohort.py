"""Labelled patients made from one real chest, half of them with an opacity drawn into a lung."""

import shutil

import cv2
import numpy as np

from cxr_models.reader import Reader
from cxr_models.version import Calibration, ModelVersion, Thresholds
from cxr_node.pixels import open_image
from tests.support.radiographs import chest_pixels, radiograph


def patient(number):
    """Return this patient's label and radiograph. No two have the same pixels."""
    chance, pixels = np.random.default_rng(number), chest_pixels().astype(np.float32)
    rows, columns = pixels.shape
    if diseased := number % 2:
        y, x = np.mgrid[:rows, :columns]
        across, down = chance.choice([0.3, 0.72]) * columns, chance.uniform(0.4, 0.55) * rows
        pixels += (3300 - pixels).clip(0) * np.exp(-((x - across) ** 2 + (y - down) ** 2) / 80**2)
    turn = cv2.getRotationMatrix2D(
        (columns / 2, rows / 2), chance.uniform(-3, 3), chance.uniform(1, 1.06)
    )
    pixels = cv2.warpAffine(pixels, turn, (columns, rows), borderMode=cv2.BORDER_REPLICATE)
    image = radiograph(pixels.clip(0, 4095).astype(np.uint16), PatientID=f"P{number}")
    return "pneumonia" if diseased else "normal", image


def write_cohort(folder, numbers):
    """Write class folders of DICOM files, whose headers are all that tells the patients apart."""
    for number in numbers:
        label, image = patient(number)
        (folder / label).mkdir(parents=True, exist_ok=True)
        image.save_as(folder / label / f"{number}.dcm", enforce_file_format=True)
    return folder


def made_to_pass(version, folder, numbers):
    """Return a recalibrated copy of a version, and class folders on which it is never wrong.

    Whether a few generated cases improve a model depends on its weights. A test of what follows
    a passed validation cannot, so the boundary goes to the median, and the labels follow it.
    """
    files = list(write_cohort(folder / "cases", numbers).glob("*/*.dcm"))
    reader = Reader(version)
    normal = np.array([reader.read(open_image(file).picture).scores["normal"] for file in files])
    odds = np.log1p(-normal) - np.log(normal)
    for file, flagged in zip(files, odds > np.median(odds), strict=True):
        file.rename(folder / "cases" / ("pneumonia" if flagged else "normal") / file.name)

    fitted = version.manifest.ensemble_calibration
    never_covid19 = -50
    changes = {
        "ensemble_calibration": Calibration(
            scale=fitted.scale, bias=(fitted.bias[0] - np.median(odds), never_covid19)
        ),
        "thresholds": Thresholds(flag=0.5, covid19=1),
    }
    copy = shutil.copytree(version.folder, folder / "version", copy_function=shutil.copyfile)
    return ModelVersion.seal(copy, version.manifest.model_copy(update=changes)), folder / "cases"
