"""Radiographs of an invented patient, made from the real chest in the pydicom-data package."""

import io
from functools import cache
from importlib.resources import files

import cv2
import numpy as np
import pydicom
from pydicom import uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.tag import Tag


def sample_path(name):
    """Return a file of pydicom-data. pydicom's own look-up may go to the network."""
    return files("data_store") / "data" / name


@cache
def chest_pixels(side=512):
    """Return a frontal chest, `side` pixels high, in 12 bits with bones bright. Read-only."""
    negative = pydicom.dcmread(sample_path("RG1_UNCR.dcm")).pixel_array.astype(np.float32)
    rows, columns = negative.shape
    how = cv2.INTER_AREA if side < rows else cv2.INTER_CUBIC
    sized = cv2.resize(-negative, (round(side * columns / rows), side), interpolation=how)
    pixels = np.rint(cv2.normalize(sized, None, 0, 4095, cv2.NORM_MINMAX)).astype(np.uint16)
    pixels.flags.writeable = False
    return pixels


def radiograph(pixels=None, **attributes):
    """Return a PA chest CR with fresh UIDs.

    An attribute given as `...` is left out. Text given as bytes is written exactly so, past
    pydicom's validation. 16-bit pixels are described as 12 bits stored.
    """
    pixels = chest_pixels() if pixels is None else pixels
    bits = 8 if pixels.itemsize == 1 else 12
    values = {
        "SOPClassUID": uid.ComputedRadiographyImageStorage,
        "SOPInstanceUID": uid.generate_uid(None),
        "SeriesInstanceUID": uid.generate_uid(None),
        "StudyInstanceUID": uid.generate_uid(None),
        "ImageType": ["ORIGINAL", "PRIMARY"],
        "PatientName": "Invented^Irene",
        "PatientID": "INV-4711",
        "IssuerOfPatientID": "NORTHSIDE",
        "PatientBirthDate": "19640229",
        "PatientSex": "F",
        "AccessionNumber": "ACC-0815",
        "StudyID": "7",
        "StudyDate": "20250314",
        "StudyTime": "093000",
        "ReferringPhysicianName": "",
        "Modality": "CR",
        "Manufacturer": "Invented Imaging",
        "SeriesNumber": 1,
        "InstanceNumber": 1,
        "BodyPartExamined": "CHEST",
        "ViewPosition": "PA",
        "PatientOrientation": ["L", "F"],
        "Rows": pixels.shape[0],
        "Columns": pixels.shape[1],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 8 * pixels.itemsize,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": 0,
        "WindowCenter": 2 ** (bits - 1),
        "WindowWidth": 2**bits,
    } | attributes
    dataset = Dataset()
    dataset.add_new("PixelData", "OB" if bits == 8 else "OW", pixels.tobytes())
    for keyword, value in values.items():
        if isinstance(value, bytes) and dictionary_VR(keyword)[0] != "O":
            _set_verbatim(dataset, keyword, value)
        elif value is not ...:
            setattr(dataset, keyword, value)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    # Marked as already encoded, so that pydicom writes the verbatim values without parsing them.
    dataset.set_original_encoding(False, True, dataset._character_set)
    return dataset


def _set_verbatim(dataset, keyword, value):
    tag, vr = Tag(keyword), dictionary_VR(keyword)[:2]
    if len(value) % 2:
        value += b"\0" if vr == "UI" else b" "
    dataset[tag] = RawDataElement(tag, vr, len(value), value, 0, False, True)


def encapsulated(dataset, syntax, *frames, fragments=1):
    """Replace the pixels with already compressed frames."""
    dataset.add_new("PixelData", "OB", encapsulate([bytes(f) for f in frames], fragments, False))
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def file_bytes(dataset):
    """Return the data set as a Part 10 file."""
    buffer = io.BytesIO()
    pydicom.dcmwrite(buffer, dataset, enforce_file_format=True)
    return buffer.getvalue()
