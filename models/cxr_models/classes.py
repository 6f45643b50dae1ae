"""The names and array types that every part of the package shares."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

CLASSES = ("normal", "pneumonia", "covid19")
MODEL_NAMES = ("cresnext", "twoscale", "focuscovid", "inasnet")

#: A radiograph as displayed: two dimensions, bones bright, any size and aspect.
Picture: TypeAlias = NDArray[np.uint8]
Floats: TypeAlias = NDArray[np.float32]
