"""Labelled patients made from one real chest, half of them with an opacity drawn into a lung."""

import cv2
import numpy as np

from cxr_models.version.own_model import with_own_model
from tests.support.own_model import write_own_model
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


def as_accurate_as(active, folder, numbers, thresholds=None):
    """Return a candidate that deserves to pass, whatever the weights, and a cohort to show it on.

    It is the active version, at the site's `thresholds`, plus a network for two other findings.
    So on the cohort's true labels it is "neither worse nor better". That takes 40 patients.
    """
    description = write_own_model(folder / ".acme")
    candidate = with_own_model(active, description, folder / ".candidate", thresholds)
    return candidate, write_cohort(folder / "cases", numbers)
