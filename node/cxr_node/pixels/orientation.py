"""How a picture lies by Patient Orientation (PS3.3 C.7.6.1.1.1), and how to set it upright."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydicom.dataset import Dataset

from cxr_node.dicom.attributes import text


@dataclass(frozen=True)
class Orientation:
    """The steps, in this order, that put the head at the top and the patient's left on the right.

    It is what the header states, which the pixels may not bear out.
    """

    transposed: bool = False
    mirrored: bool = False
    upside_down: bool = False

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        """Read the header. One that describes no frontal view counts as upright."""
        directions = text(dataset, "PatientOrientation").upper().split("\\")
        match [each.strip()[:1] for each in directions]:
            case ["L" | "R" as across, "F" | "H" as down]:
                return cls(False, across == "R", down == "H")
            case ["F" | "H" as down, "L" | "R" as across]:
                return cls(True, across == "R", down == "H")
        return cls()

    @property
    def is_upright(self) -> bool:
        """Say whether there is nothing to turn or mirror."""
        return not (self.transposed or self.mirrored or self.upside_down)

    def upright[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        """Take an array from the source's frame to the upright one."""
        return np.ascontiguousarray(self._flipped(array.T if self.transposed else array))

    def restored[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        """Take an upright array, of any size, back to the source's frame."""
        flipped = self._flipped(array)
        return np.ascontiguousarray(flipped.T if self.transposed else flipped)

    def _flipped[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        return array[:: -1 if self.upside_down else 1, :: -1 if self.mirrored else 1]
