"""The four networks. Their papers publish no layer tables, so each is a reconstruction.

All take one grey channel where the papers take the same image three times.
"""

from collections.abc import Callable

from cxr_models.architectures.classifier import Classifier
from cxr_models.architectures.cresnext import CResNeXt
from cxr_models.architectures.focuscovid import FocusCovid
from cxr_models.architectures.inasnet import INASNET
from cxr_models.architectures.twoscale import TwoScale

#: Each is called with the number of outputs.
ARCHITECTURES: dict[str, Callable[[int], Classifier]] = {
    "cresnext": CResNeXt,
    "twoscale": TwoScale,
    "focuscovid": FocusCovid,
    "inasnet": INASNET,
}
