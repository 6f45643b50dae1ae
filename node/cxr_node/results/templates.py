"""The shapes of the result objects, built with highdicom around blanks."""

from collections.abc import Sequence
from functools import lru_cache
from importlib.metadata import version
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.sr.coding import Code

from cxr_node.dicom.equipment import MODEL_NAME, PRODUCT
from cxr_node.dicom.sop_classes import RESULT_CLASSES
from cxr_node.results.kinds import ResultKind
from cxr_node.results.scores import PRIVATE_SCHEME, Quantity
from cxr_node.results.stencil import Blanks, Stencil
from cxr_node.results.wording import headline, model_name

_CONTAINS = hd.sr.RelationshipTypeValues.CONTAINS

_CHEST_RADIOGRAPHY = Code("399208008", "SCT", "Plain chest X-ray")
_LUNG = Code("39607008", "SCT", "Lung")
_PERCENT = Code("%", "UCUM", "Percent")
_DEVICE = hd.sr.CodedConcept("121007", "DCM", "Device")
_COMMENT = Code("121106", "DCM", "Comment")
_NARRATIVE = Code("111412", "DCM", "Narrative Summary")
_LABEL = Code("LABEL", PRIVATE_SCHEME, "Position of the label, not of a finding")
_SUMMARY = Code("111017", "DCM", "CAD Processing and Findings Summary")
_WITHOUT_FINDINGS = Code("111241", "DCM", "All algorithms succeeded; without findings")
_WITH_FINDINGS = Code("111242", "DCM", "All algorithms succeeded; with findings")
_ANALYSES = Code("111065", "DCM", "Summary of Analyses")
_NOT_ATTEMPTED = Code("111225", "DCM", "Not Attempted")
_FINDINGS = {
    # The public codes for a negative all claim a normal chest.
    "none": Code("NOT.FLAGGED", PRIVATE_SCHEME, headline("none")),
    "pneumonia": Code("233604007", "SCT", "Pneumonia"),
    "covid19": Code("882784691000119100", "SCT", "Pneumonia caused by SARS-CoV-2"),
}


@lru_cache(maxsize=32)
def measurement_report(finding: str, quantities: tuple[Quantity, ...], *, region: bool) -> Stencil:
    """TID 1500 with one group: planar (TID 1410) if there is a region to outline, else TID 1501.

    OHIF fails on a group without coordinates, and writes a group's numbers beside them. So with
    no region the first number is tied to the edge of the image, where it marks no anatomy.
    """
    blanks = Blanks()
    source = _source(blanks)
    reference = source.SOPClassUID, source.SOPInstanceUID
    image = hd.sr.SourceImageForRegion(*reference)
    edge = [hd.sr.CoordinatesForMeasurement("POLYLINE", blanks.points("mark"), image, _LABEL)]
    content: dict[str, Any] = {
        "tracking_identifier": hd.sr.TrackingIdentifier(
            blanks.uid("tracking"), "Hottest region" if region else "Whole image"
        ),
        "finding_type": _FINDINGS[finding],
        "finding_sites": [hd.sr.FindingSite(_LUNG)],
        "algorithm_id": _algorithm(PRODUCT, blanks),
        "measurements": [
            hd.sr.Measurement(
                Code(each.code, PRIVATE_SCHEME, each.meaning),
                blanks.number(each.code),
                _PERCENT,
                algorithm_id=_algorithm(model_name(each.model), blanks) if each.model else None,
                referenced_coordinates=edge if each is quantities[0] and not region else None,
            )
            for each in quantities
        ],
        "qualitative_evaluations": [hd.sr.QualitativeEvaluation(*_outcome(finding))],
    }
    group: Any
    if region:
        outline = hd.sr.ImageRegion("POLYLINE", blanks.points("mark"), image)
        group = hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
            referenced_region=outline, **content
        )
    else:
        whole = hd.sr.SourceImageForMeasurementGroup(*reference)
        group = hd.sr.MeasurementsAndQualitativeEvaluations(source_images=[whole], **content)
    group[0].ContentSequence.append(_text(_NARRATIVE, blanks.text("narrative")))
    report = hd.sr.MeasurementReport(
        observation_context=_observer(blanks),
        procedure_reported=_CHEST_RADIOGRAPHY,
        imaging_measurements=[group],
    )
    document = _document(hd.sr.ComprehensiveSR, report[0], source, blanks)
    scheme = Dataset()
    scheme.CodingSchemeDesignator = PRIVATE_SCHEME
    scheme.CodingSchemeName = f"{PRODUCT} private codes"
    document.CodingSchemeIdentificationSequence = [scheme]
    return Stencil(document, blanks)


@lru_cache(maxsize=32)
def text_report(finding: str | None, paragraphs: int, kind: ResultKind) -> Stencil:
    """TID 2000, which viewers show as text. A `finding` of None is an image not analysed."""
    blanks = Blanks()
    source = _source(blanks)
    impression = _text(Code("121073", "DCM", "Impression"), blanks.text("headline"))
    image = hd.sr.ImageContentItem(
        Code("121112", "DCM", "Source of Measurement"),
        source.SOPClassUID,
        source.SOPInstanceUID,
        relationship_type=hd.sr.RelationshipTypeValues.INFERRED_FROM,
    )
    impression.ContentSequence = hd.sr.ContentSequence([image])
    details = [
        hd.sr.CodeContentItem(*_outcome(finding), _CONTAINS),
        *(_text(_COMMENT, blanks.text(f"paragraph {n}")) for n in range(paragraphs)),
        _text(Code("111001", "DCM", "Algorithm Name"), PRODUCT),
        _text(Code("111003", "DCM", "Algorithm Version"), blanks.text("version")),
    ]
    root = hd.sr.ContainerContentItem(
        Code("18748-4", "LN", "Diagnostic Imaging Report"), False, template_id="2000"
    )
    root.ContentSequence = hd.sr.ContentSequence(
        [
            *hd.sr.LanguageOfContentItemAndDescendants(
                hd.sr.CodedConcept("en", "RFC5646", "English")
            ),
            *_observer(blanks),
            _section(Code("121072", "DCM", "Impressions"), [impression]),
            _section(Code("121070", "DCM", "Findings"), details),
        ]
    )
    document = _document(hd.sr.EnhancedSR, root, source, blanks)
    # highdicom has no class for Basic Text SR, whose modules are the same.
    document.SOPClassUID = RESULT_CLASSES[kind]
    return Stencil(document, blanks)


@lru_cache(maxsize=1)
def secondary_capture() -> Stencil:
    blanks = Blanks()
    source = _source(blanks)
    capture = hd.sc.SCImage(
        pixel_array=np.zeros((2, 2, 3), np.uint8),
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        study_instance_uid=source.StudyInstanceUID,
        patient_orientation=("L", "F"),
        **_instance(blanks),
    )
    del capture.PixelData, capture.DateOfSecondaryCapture, capture.TimeOfSecondaryCapture
    capture.ImageType = ["DERIVED", "SECONDARY"]
    capture.ConversionType = "WSD"
    capture.BodyPartExamined = "CHEST"
    capture.DerivationDescription = "Grad-CAM map of the ensemble, drawn over the source image"
    capture.SourceImageSequence = [Dataset()]
    capture.SourceImageSequence[0].ReferencedSOPClassUID = source.SOPClassUID
    capture.SourceImageSequence[0].ReferencedSOPInstanceUID = source.SOPInstanceUID
    return Stencil(_signed(capture, blanks), blanks)


def _outcome(finding: str | None) -> tuple[Code, Code]:
    if finding is None:
        return _ANALYSES, _NOT_ATTEMPTED
    return _SUMMARY, _WITHOUT_FINDINGS if finding == "none" else _WITH_FINDINGS


def _text(name: Code, value: str) -> hd.sr.TextContentItem:
    return hd.sr.TextContentItem(name, value, _CONTAINS)


def _section(name: Code, content: Sequence[hd.sr.ContentItem]) -> hd.sr.ContainerContentItem:
    section = hd.sr.ContainerContentItem(name, False, relationship_type=_CONTAINS)
    section.ContentSequence = hd.sr.ContentSequence(content)
    return section


def _algorithm(name: str, blanks: Blanks) -> hd.sr.AlgorithmIdentification:
    return hd.sr.AlgorithmIdentification(name, blanks.text("version"))


def _observer(blanks: Blanks) -> hd.sr.ObservationContext:
    device = hd.sr.DeviceObserverIdentifyingAttributes(blanks.uid("device"), name=PRODUCT)
    return hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(_DEVICE, device))


def _source(blanks: Blanks) -> Dataset:
    """Stand in for the source image, with the type 2 attributes that highdicom insists on."""
    source = Dataset()
    # highdicom looks this one up, so its marker has to be a real class.
    source.SOPClassUID = blanks.uid("source class", uid.ComputedRadiographyImageStorage)
    source.SOPInstanceUID = blanks.uid("source instance")
    source.SeriesInstanceUID = blanks.uid("source series")
    source.StudyInstanceUID = blanks.uid("study")
    for keyword in ("PatientID", "PatientName", "PatientBirthDate", "PatientSex"):
        setattr(source, keyword, None)
    for keyword in ("AccessionNumber", "StudyID", "StudyDate", "StudyTime"):
        setattr(source, keyword, None)
    return source


def _instance(blanks: Blanks) -> dict[str, Any]:
    return {
        "series_instance_uid": blanks.uid("series"),
        "sop_instance_uid": blanks.uid("instance"),
        "series_number": 1,
        "instance_number": 1,
        "manufacturer": PRODUCT,
    }


def _document(
    kind: type[hd.sr.ComprehensiveSR | hd.sr.EnhancedSR],
    content: Dataset,
    source: Dataset,
    blanks: Blanks,
) -> Dataset:
    document = kind(evidence=[source], content=content, is_complete=True, **_instance(blanks))
    return _signed(document, blanks)


def _signed(dataset: Dataset, blanks: Blanks) -> Dataset:
    """Name the software as the equipment, and the model version as contributing to it."""
    dataset.ManufacturerModelName = MODEL_NAME
    dataset.SoftwareVersions = version(PRODUCT)
    models = Dataset()
    models.Manufacturer = PRODUCT
    models.ManufacturerModelName = f"{PRODUCT} ensemble"
    models.SoftwareVersions = blanks.text("version")
    models.DeviceUID = blanks.uid("device")
    models.PurposeOfReferenceCodeSequence = [
        hd.sr.CodedConcept("109102", "DCM", "Processing Equipment")
    ]
    dataset.ContributingEquipmentSequence = [models]
    return dataset
