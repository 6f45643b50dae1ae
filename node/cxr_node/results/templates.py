"""The shapes of the result objects, built with highdicom around blanks.

None depends on a finding or a network, so there are a dozen in all, each built once.
"""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.sr.coding import Code

from cxr_node.dicom.equipment import MODEL_NAME, PRODUCT
from cxr_node.dicom.sop_classes import RESULT_CLASSES
from cxr_node.results import codes
from cxr_node.results.codes import PRIVATE_SCHEME
from cxr_node.results.kinds import ResultKind
from cxr_node.results.stencil import Blanks, ItemStencil, Stencil, code_item

_CONTAINS = hd.sr.RelationshipTypeValues.CONTAINS

_CHEST_RADIOGRAPHY = Code("399208008", "SCT", "Plain chest X-ray")
_PERCENT = Code("%", "UCUM", "Percent")
_DEVICE = hd.sr.CodedConcept("121007", "DCM", "Device")
_LABEL = Code("LABEL", PRIVATE_SCHEME, "Position of the label, not of a finding")
_SUMMARY = codes.Code("111017", "CAD Processing and Findings Summary", "DCM")
_WITHOUT_FINDINGS = codes.Code("111241", "All algorithms succeeded; without findings", "DCM")
_WITH_FINDINGS = codes.Code("111242", "All algorithms succeeded; with findings", "DCM")
_ANALYSES = codes.Code("111065", "Summary of Analyses", "DCM")
_NOT_ATTEMPTED = codes.Code("111225", "Not Attempted", "DCM")


@cache
def measurement_report() -> Stencil:
    """TID 1500, around a blank for its groups."""
    blanks = Blanks()
    source = _source(blanks)
    report = hd.sr.MeasurementReport(
        observation_context=_observer(blanks),
        procedure_reported=_CHEST_RADIOGRAPHY,
        imaging_measurements=[_group(source, blanks, region=False)],
    )
    document = _document(hd.sr.ComprehensiveSR, report[0], source, blanks)
    # Only now, since highdicom lists as evidence what a real group refers to.
    (stand_in,) = document.ContentSequence[-1].ContentSequence
    stand_in.ConceptNameCodeSequence = [hd.sr.CodedConcept.from_code(blanks.items("groups"))]
    scheme = Dataset()
    scheme.CodingSchemeDesignator = PRIVATE_SCHEME
    scheme.CodingSchemeName = f"{PRODUCT} private codes"
    document.CodingSchemeIdentificationSequence = [scheme]
    return Stencil(document, blanks)


@cache
def group(*, region: bool) -> ItemStencil:
    """A measurement group: planar (TID 1410) if there is a region to outline, else TID 1501."""
    blanks = Blanks()
    (container,) = _group(_source(blanks), blanks, region=region)
    container.ContentSequence.append(_text(blanks.items("narrative"), "any"))
    return ItemStencil(container, blanks)


@cache
def measurement(*, of_network: bool, marked: bool) -> ItemStencil:
    """A percentage (TID 300).

    OHIF fails on a group without coordinates, and writes a group's numbers beside them. So with
    no region the first number is `marked`: tied to the edge of the image, clear of any anatomy.
    """
    blanks = Blanks()
    source = _source(blanks)
    image = hd.sr.SourceImageForRegion(source.SOPClassUID, source.SOPInstanceUID)
    edge = hd.sr.CoordinatesForMeasurement("POLYLINE", blanks.points("mark"), image, _LABEL)
    number = hd.sr.Measurement(
        blanks.code("name"),
        blanks.number("value"),
        _PERCENT,
        algorithm_id=_algorithm(blanks.text("network"), blanks) if of_network else None,
        referenced_coordinates=[edge] if marked else None,
    )
    return ItemStencil(number[0], blanks)


def text(name: codes.Code, value: str) -> bytes:
    """Encode a content item that holds a text."""
    return _text_item().fill({"name": code_item(name), "value": value})


def coded(name: codes.Code, value: codes.Code) -> bytes:
    """Encode a content item that holds a code."""
    return _coded_item().fill({"name": code_item(name), "value": code_item(value)})


def site(place: codes.Code, side: codes.Code) -> bytes:
    """Encode a finding site with its laterality."""
    return _site_item().fill({"place": code_item(place), "side": code_item(side)})


def outcome(found: bool | None) -> bytes:
    """Encode whether anything was found. None is an image that was not analysed."""
    if found is None:
        return coded(_ANALYSES, _NOT_ATTEMPTED)
    return coded(_SUMMARY, _WITH_FINDINGS if found else _WITHOUT_FINDINGS)


@cache
def text_report(kind: ResultKind) -> Stencil:
    """TID 2000, which viewers show as text."""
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
        _text(blanks.items("details"), "any"),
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


@cache
def secondary_capture() -> Stencil:
    """An RGB secondary capture, without its pixels."""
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


@cache
def _text_item() -> ItemStencil:
    blanks = Blanks()
    return ItemStencil(_text(blanks.code("name"), blanks.text("value")), blanks)


@cache
def _coded_item() -> ItemStencil:
    blanks = Blanks()
    item = hd.sr.CodeContentItem(blanks.code("name"), blanks.code("value"), _CONTAINS)
    return ItemStencil(item, blanks)


@cache
def _site_item() -> ItemStencil:
    blanks = Blanks()
    return ItemStencil(hd.sr.FindingSite(blanks.code("place"), blanks.code("side")), blanks)


def _group(source: Dataset, blanks: Blanks, *, region: bool) -> Any:
    reference = source.SOPClassUID, source.SOPInstanceUID
    evaluations = blanks.items("evaluations")
    content: dict[str, Any] = {
        "tracking_identifier": hd.sr.TrackingIdentifier(
            blanks.uid("tracking"), blanks.text("tracking name")
        ),
        "finding_type": blanks.code("finding"),
        "finding_sites": [*map(hd.sr.FindingSite, (blanks.code("site"), blanks.items("zones")))],
        "algorithm_id": _algorithm(PRODUCT, blanks),
        "measurements": [hd.sr.Measurement(blanks.items("measurements"), 0, _PERCENT)],
        "qualitative_evaluations": [hd.sr.QualitativeEvaluation(evaluations, evaluations)],
    }
    if not region:
        whole = hd.sr.SourceImageForMeasurementGroup(*reference)
        return hd.sr.MeasurementsAndQualitativeEvaluations(source_images=[whole], **content)
    image = hd.sr.SourceImageForRegion(*reference)
    outline = hd.sr.ImageRegion("POLYLINE", blanks.points("mark"), image)
    return hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        referenced_region=outline, **content
    )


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
