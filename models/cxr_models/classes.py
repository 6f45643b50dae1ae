"""The names and array types that every part of the package shares."""

import numpy as np
from numpy.typing import NDArray

CLASSES = ("normal", "pneumonia", "covid19")
MODEL_NAMES = ("cresnext", "twoscale", "focuscovid", "inasnet")

#: A radiograph as displayed: two dimensions, bones bright, any size and aspect.
type Picture = NDArray[np.uint8]
type Floats = NDArray[np.float32]
