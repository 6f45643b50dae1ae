import io

import pydicom
import pytest
from pydicom import uid
from pydicom.dataset import Dataset

from cxr_node.dicom.header import read_dataset
from cxr_node.dicom.selection import select
from cxr_node.errors import Declined, NotForUs
from cxr_node.results import ResultKind, build_not_analysed, build_result
from tests.pixels.pictures import picture_of
from tests.support.radiographs import chest_pixels, file_bytes, radiograph
from tests.support.readings import reading

CAPTURE = uid.SecondaryCaptureImageStorage


def selected(**attributes):
    unlabelled = {"BodyPartExamined": ..., "ViewPosition": ...}
    source = radiograph(chest_pixels(96), **unlabelled | attributes)
    return select(read_dataset(file_bytes(source), pixels=False))


def coded(meaning):
    item = Dataset()
    item.CodeMeaning = meaning
    return [item]


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"BodyPartExamined": b"Thorax", "ViewPosition": b"ap"},
        {"BodyPartExamined": "UNHEARD_OF", "ViewPosition": "ODD", "Modality": "RG"},
        {"BodyPartExamined": "CHESTABDOMEN"},
        {"BodyPartExamined": "RIB"},
        {"BodyPartExamined": "ABDOMEN", "SeriesDescription": "Chest AP"},
        {
            "BodyPartExamined": "SKULL",
            "SpecificCharacterSet": "ISO_IR 192",
            "ProtocolName": "Tórax",
        },
        {
            "BodyPartExamined": "HAND",
            "SpecificCharacterSet": "GB18030",
            "StudyDescription": "胸部正位",
        },
        {"StudyDescription": "Hip replacement work-up"},
        {"SeriesDescription": "Chest PA and lateral"},
        {"SeriesDescription": "Chest 2 views", "StudyDescription": "Chest lateral"},
        {"SeriesDescription": "Lateral", "ViewPosition": "PA"},
        {"SeriesDescription": "Thorax p.a.", "ViewPosition": "LL"},
        {"SeriesDescription": "AP bed head raised", "ViewPosition": "AP"},
        {"SeriesDescription": "Bilateral"},
        {"SeriesDescription": "Chest erect + lat"},
        {"SeriesDescription": "Chest with lateral"},
        {"SeriesDescription": "Thorax d.v. und seitlich"},
        {"SeriesDescription": "Torax F y lateral"},
        {"BodyPartExamined": "ABDOMEN", "StudyDescription": "Rx toracoabdominal"},
        {"ViewCodeSequence": coded("postero-anterior")},
        {"ImageType": ["DERIVED", "SECONDARY"], "SOPClassUID": CAPTURE, "Modality": "OT"},
        {
            "NumberOfFrames": 1,
            "SOPClassUID": uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
        },
        {"PatientSpeciesDescription": "Homo sapiens"},
    ],
    ids=str,
)
def test_what_may_be_a_frontal_chest_goes_on_to_the_pixels(attributes):
    assert selected(**attributes) is None


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"SOPClassUID": uid.CTImageStorage, "BodyPartExamined": "CHEST"}, "CT Image Storage"),
        ({"SOPClassUID": "1.2.3.4"}, "unknown SOP class"),
        ({"SOPClassUID": CAPTURE, "Modality": "CT", "BodyPartExamined": "CHEST"}, "modality CT"),
        ({"Modality": "MG"}, "modality MG"),
        ({"SOPClassUID": CAPTURE, "ImageType": ["DERIVED", "SECONDARY", "SCREEN SAVE"]}, "screen"),
        ({"SOPClassUID": CAPTURE, "ConversionType": "SD", "StudyDescription": "CHEST"}, "document"),
        ({"BodyPartExamined": "KNEE", "NumberOfFrames": 9}, "not a chest: knee"),
        ({"BodyPartExamined": b"Thoracic spine"}, "spine"),
        ({"AnatomicRegionSequence": coded("Wrist joint")}, "wrist"),
        ({"SeriesDescription": "Left ankle AP"}, "ankle"),
        ({"ViewPosition": "LL", "BodyPartExamined": "CHEST"}, "lateral view"),
        ({"ViewPosition": "RL", "SeriesDescription": "Chest PA/LAT"}, "lateral view"),
        ({"ViewCodeSequence": coded("left lateral")}, "lateral view"),
        ({"SeriesDescription": "W Chest Lat."}, "lateral view"),
        ({"ViewPosition": "LL", "SeriesDescription": "Chest erect + lat"}, "lateral view"),
        ({"BodyPartExamined": "KNEE", "SeriesDescription": "Knie Zieleinstellung"}, "knee"),
        ({"ViewPosition": "LLO"}, "oblique view"),
        ({"PatientSpeciesDescription": "Canis lupus familiaris"}, "not a human"),
    ],
    ids=str,
)
def test_what_is_plainly_something_else_is_not_for_us(attributes, reason):
    with pytest.raises(NotForUs, match=reason):
        selected(**attributes)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"SOPClassUID": uid.DigitalXRayImageStorageForProcessing}, "FOR PROCESSING"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "FOR PROCESSING"),
        ({"NumberOfFrames": 2}, "multi-frame"),
        ({"ImageType": ["DERIVED", "PRIMARY", "SOFT_TISSUE"]}, "subtraction"),
        ({"Rows": 20000, "Columns": 20000}, "over the limit"),
    ],
    ids=str,
)
def test_a_chest_that_cannot_be_scored_is_declined_out_loud(attributes, reason):
    with pytest.raises(Declined, match=reason) as raised:
        selected(**attributes)
    assert not isinstance(raised.value, NotForUs)


@pytest.mark.parametrize("kind", [*ResultKind, "not analysed"])
def test_our_own_results_are_recognised_even_when_a_pacs_has_rewritten_them(kind):
    source = radiograph()
    if kind == "not analysed":
        result = build_not_analysed(ResultKind.SR, source, "blank image", "v1")
    else:
        result = build_result(kind, source, picture_of(source), reading())
    rewritten = pydicom.dcmread(io.BytesIO(result.data))
    rewritten.update({"SOPInstanceUID": "2.25.9", "Modality": "CR", "SeriesDescription": "Chest"})
    rewritten.update({"Manufacturer": "PACS Inc", "ManufacturerModelName": "Archive"})
    rewritten.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    for data in (result.data, file_bytes(rewritten)):
        with pytest.raises(NotForUs, match="a result of cxr-triage"):
            select(read_dataset(data, pixels=False))
