"""Re-encoding a result for a destination that knows only the default transfer syntax."""

from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.dataelem import RawDataElement
from pydicom.uid import ImplicitVRLittleEndian


def in_implicit_vr(file: Path) -> Dataset:
    """Keep each value's bytes: decoding would alter a name whose character set is misdeclared."""
    dataset = dcmread(file)
    _drop_explicit_vr(dataset)
    dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian
    return dataset


def _drop_explicit_vr(dataset: Dataset) -> None:
    for tag in list(dataset.keys()):
        element = dataset.get_item(tag, keep_deferred=True)
        if element.VR == "SQ":
            for item in dataset[tag].value:
                _drop_explicit_vr(item)
        elif isinstance(element, RawDataElement):
            dataset[tag] = element._replace(is_implicit_VR=True)
    dataset.set_original_encoding(True, True)
