import io

import pydicom
import pytest
from pydicom import uid
from pydicom.dataset import Dataset

from cxr_node.dicom.header import read_dataset
from cxr_node.dicom.selection import select
from cxr_node.errors import Declined, NotForUs
from cxr_node.pixels import open_image
from cxr_node.results import ResultKind, build_not_analysed, build_result
from tests.pixels.pictures import picture_of
from tests.support.radiographs import chest_pixels, file_bytes, radiograph
from tests.support.readings import reading

CAPTURE = uid.SecondaryCaptureImageStorage


def selected(**attributes):
    unlabelled = {"BodyPartExamined": ..., "ViewPosition": ...}
    source = radiograph(chest_pixels(96), **unlabelled | attributes)
    return select(read_dataset(file_bytes(source), pixels=False))


def sequence(**attributes):
    item = Dataset()
    item.update(attributes)
    return [item]


def coded(meaning):
    return sequence(CodeMeaning=meaning)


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
        {"BodyPartExamined": "SKULL", "PerformedProcedureStepDescription": "XR CHEST 1 VIEW"},
        {"BodyPartExamined": "SKULL", "ProcedureCodeSequence": coded("Thorax")},
        {"BodyPartExamined": "HAND", "ProcedureCodeSequence": sequence(CodeValue="71045")},
        {
            "BodyPartExamined": "TSPINE",
            "RequestAttributesSequence": sequence(ScheduledProtocolCodeSequence=coded("CXR")),
        },
        {"SeriesDescription": "CHEST LAT DECUB"},
        {"ViewPosition": "LL", "ProtocolName": "Tórax decúbito lateral"},
        {"ViewCodeSequence": coded("right lateral decubitus")},
        {"SeriesDescription": "Chest PA + bone suppression"},
        {"SeriesDescription": "Chest ribs supine AP"},
        {"DerivationDescription": "Edge enhancement", "ImageType": ["DERIVED", "PRIMARY"]},
        {"SeriesDescription": "Chest for tube and line placement", "ImageType": "DERIVED"},
        {"SeriesDescription": "Chest PA no bone suppression", "ImageType": "DERIVED"},
        {"ImageComments": "soft tissue swelling", "ImageType": ["DERIVED", "PRIMARY"]},
        {"StudyDescription": "Chest with bone suppression", "ImageType": "DERIVED"},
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
        ({"BodyPartExamined": b"Lumbar spine"}, "lumbar"),
        ({"BodyPartExamined": "ABDOMEN", "ViewPosition": "LL"}, "lateral view"),
        ({"BodyPartExamined": "ABDOMEN", "PresentationIntentType": "FOR PROCESSING"}, "abdomen"),
        ({"BodyPartExamined": "SKULL", "ProcedureCodeSequence": coded("XR skull")}, "skull"),
        ({"ViewPosition": "LL", "StudyDescription": "Chest PA and lateral"}, "lateral view"),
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
        ({"SeriesDescription": "Chest PA Bone-Suppressed"}, "companion"),
        ({"SeriesDescription": "Chest AP tube and line enhancement"}, "companion"),
        ({"SeriesDescription": "AP Tube & Line", "ImageType": "DERIVED"}, "companion"),
        ({"DerivationDescription": "Rib suppression", "ImageType": "DERIVED"}, "companion"),
        ({"ImageType": ["DERIVED", "PRIMARY", "SOFT_TISSUE"]}, "subtraction"),
        ({"Rows": 20000, "Columns": 20000}, "over the limit"),
    ],
    ids=str,
)
def test_a_chest_that_cannot_be_scored_is_declined_out_loud(attributes, reason):
    with pytest.raises(Declined, match=reason) as raised:
        selected(**attributes)
    assert not isinstance(raised.value, NotForUs)


@pytest.mark.parametrize(
    ("attributes", "doubt"),
    [
        ({"BodyPartExamined": "ABDOMEN"}, "not a chest: abdomen"),
        ({"BodyPartExamined": "TSPINE"}, "not a chest: tspine"),
        ({"BodyPartExamined": b"Thoracic spine"}, "not a chest: spine"),
        ({"ViewPosition": "LL", "StudyDescription": "Chest AP portable"}, "lateral view"),
    ],
    ids=str,
)
def test_a_label_that_is_often_wrong_is_left_to_the_pixels(attributes, doubt, tmp_path):
    (tmp_path / "chest").write_bytes(file_bytes(radiograph(**{"ViewPosition": ..., **attributes})))
    assert open_image(tmp_path / "chest").doubt == doubt
    (tmp_path / "cut").write_bytes((tmp_path / "chest").read_bytes()[:5000])
    with pytest.raises(NotForUs, match=doubt):
        open_image(tmp_path / "cut")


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
