"""The array types that every part of the package shares."""

import numpy as np
from numpy.typing import NDArray

#: A radiograph as displayed: two dimensions, bones bright, any size and aspect.
type Picture = NDArray[np.uint8]
type Floats = NDArray[np.float32]
