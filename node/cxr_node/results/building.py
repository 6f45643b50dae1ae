"""Building the encoded result objects for one source image."""

import re
import uuid
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, tzinfo

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.dataset import Dataset

from cxr_models.arrays import Picture
from cxr_models.findings import Finding, Threshold, with_thresholds
from cxr_models.reading import Heat, Reading
from cxr_node.dicom import encoding
from cxr_node.dicom.attributes import tag_and_vr, text, word
from cxr_node.dicom.encoding import Value
from cxr_node.dicom.equipment import PRODUCT
from cxr_node.dicom.header import sop_uid
from cxr_node.errors import Unreadable
from cxr_node.results import templates, wording
from cxr_node.results.codes import Code
from cxr_node.results.drawing import draw_heatmap
from cxr_node.results.groups import measurement_groups
from cxr_node.results.identity import inherited, verbatim
from cxr_node.results.kinds import ResultKind
from cxr_node.results.stencil import Stencil, new_uid

# High, so that viewers list and open the radiographs first.
_SERIES_NUMBERS = {ResultKind.HEATMAP: 9001, ResultKind.SR: 9002, ResultKind.TEXT_SR: 9003}
_FINDING, _COMMENT = Code("121071", "Finding", "DCM"), Code("121106", "Comment", "DCM")
_EVIDENCE = int(tag_and_vr("CurrentRequestedProcedureEvidenceSequence")[0])
_PIXEL_DATA = int(tag_and_vr("PixelData")[0])


@dataclass(frozen=True)
class ResultObject:
    """One encoded result, with the UIDs that a delivery needs."""

    kind: ResultKind
    sop_class_uid: str
    sop_instance_uid: str
    data: bytes = field(repr=False)  # a Part 10 file, explicit VR little endian


@dataclass(frozen=True, eq=False)
class _Content:
    stencil: Stencil
    description: str
    blanks: Mapping[str, Value] = field(default_factory=dict)
    attributes: Mapping[str, Value] = field(default_factory=dict)
    pixels: NDArray[np.uint8] | None = None


def build_result(
    kind: ResultKind, source: Dataset, picture: Picture, reading: Reading, *, sr_3d: bool = False
) -> ResultObject:
    """Build one object, in a new series of the source's study.

    With `sr_3d`, a measurement report is of the class Comprehensive 3D SR.
    Raises Unreadable if the source lacks the UIDs to address it by.
    """
    if kind == ResultKind.HEATMAP:
        content = _heatmap(source, picture, reading)
    elif not reading.assessments:
        content = _no_conclusion(kind, wording.headline(reading), wording.scope(reading))
    elif kind == ResultKind.SR:
        content = _measurement_report(source, reading, sr_3d)
    else:
        content = _text_report(reading)
    return _assemble(ResultKind(kind), source, content, reading.version_id)


def build_not_analysed(
    kind: ResultKind, source: Dataset, reason: str, model_version: str
) -> ResultObject:
    """Build a report, of either SR kind, that says why there is no result."""
    if kind == ResultKind.HEATMAP:
        raise ValueError("an image that was not analysed has no heatmap")
    content = _no_conclusion(kind, f"{wording.NOT_ANALYSED}: {reason}")
    return _assemble(ResultKind(kind), source, content, model_version)


def warm_up(findings: Iterable[Finding], networks: Mapping[str, Collection[str]]) -> None:
    """Do at start-up what the first studies would otherwise wait for.

    `networks` gives the keys of the findings that each network scores.
    """
    findings = tuple(findings)
    findings = with_thresholds(findings, {each.key: Threshold.at(0.5) for each in findings})
    for score in (1.0, 0.0):
        scores = {each.key: score for each in findings}
        reading = Reading(
            "0",
            findings,
            scores,
            {name: dict.fromkeys(keys, score) for name, keys in networks.items()},
            heat=Heat(findings[0].key, np.ones((2, 2), np.float32)),
            zones=dict.fromkeys(scores, "right lower zone"),
        )
        _measurement_report(Dataset(), reading, sr_3d=False)
        _heatmap(Dataset(), np.zeros((2, 2), np.uint8), reading)
    for kind in (ResultKind.TEXT_SR, ResultKind.SR):
        templates.text_report(kind)


def _measurement_report(source: Dataset, reading: Reading, sr_3d: bool) -> _Content:
    size = word(source, "Columns"), word(source, "Rows")
    groups = measurement_groups(reading, size, _provenance(source, reading.version_id))
    description = wording.series_description(reading, "report")
    # The 3D class allows all that the other does, so one stencil serves both.
    attributes = {"SOPClassUID": uid.Comprehensive3DSRStorage} if sr_3d else {}
    return _Content(templates.measurement_report(), description, {"groups": groups}, attributes)


def _text_report(reading: Reading) -> _Content:
    shown = reading.found_first
    comments = [
        *map(wording.score_line, reading.assessments.values()),
        *wording.network_lines(reading),
        wording.NOT_A_PROBABILITY,
        wording.scope(reading),
        wording.DISCLAIMER,
    ]
    details = [
        templates.outcome(bool(reading.found)),
        *(templates.text(_FINDING, wording.band_line(reading, each)) for each in shown),
        *(templates.text(_COMMENT, each) for each in comments),
    ]
    return _Content(
        templates.text_report(ResultKind.TEXT_SR),
        wording.series_description(reading, "text"),
        {"headline": wording.headline(reading), "details": b"".join(details)},
    )


def _no_conclusion(kind: ResultKind, headline: str, *remarks: str) -> _Content:
    comments = wording.NO_CONCLUSION, *remarks, wording.DISCLAIMER
    details = templates.outcome(None) + b"".join(templates.text(_COMMENT, c) for c in comments)
    description = f"{wording.shortened(headline, wording.LONGEST - len(' (AI)'))} (AI)"
    blanks: dict[str, Value] = {"headline": headline, "details": details}
    return _Content(templates.text_report(kind), description, blanks)


def _heatmap(source: Dataset, picture: Picture, reading: Reading) -> _Content:
    pixels = draw_heatmap(picture, reading)
    comments = [
        f"{wording.headline(reading)}.",
        *(wording.band_line(reading, each) for each in reading.found),
        wording.scope(reading),
        wording.DISCLAIMER,
    ]
    attributes: dict[str, Value] = {
        "Rows": pixels.shape[0],
        "Columns": pixels.shape[1],
        "PatientOrientation": _orientation(source),
        "ImageComments": " ".join(comments),
        # We draw no identity, but the radiograph under the heat may carry some.
        "BurnedInAnnotation": "NO" if text(source, "BurnedInAnnotation") == "NO" else "YES",
    }
    if text(source, "LossyImageCompression") == "01":
        attributes["LossyImageCompression"] = "01"
    description = wording.series_description(reading, "heatmap")
    return _Content(templates.secondary_capture(), description, {}, attributes, pixels)


def _orientation(source: Dataset) -> bytes:
    """Repeat the source's, if valid. Guessing would put false side markers on the image."""
    directions = [each.strip() for each in text(source, "PatientOrientation").upper().split("\\")]
    axes = [each.translate(str.maketrans("RPH", "LAF")) for each in directions]
    valid = all(re.fullmatch("[LAF]+", each) and len(set(each)) == len(each) for each in axes)
    if valid and len(axes) == 2 and axes[0][0] != axes[1][0]:
        return "\\".join(directions).encode()
    return b""


def _assemble(
    kind: ResultKind, source: Dataset, content: _Content, model_version: str
) -> ResultObject:
    instance = new_uid()
    attributes = {
        **inherited(source),
        **_creation(source),
        **content.attributes,
        "SeriesNumber": _SERIES_NUMBERS[kind],
        "SeriesDescription": content.description,
    }
    provenance = _provenance(source, model_version)
    if not (provenance["source class"] and provenance["source instance"]):
        raise Unreadable("no SOP Class and Instance UID for a result to refer to")
    blanks = {
        **content.blanks,
        **provenance,
        "instance": instance,
        "series": new_uid(),
        "study": attributes["StudyInstanceUID"],
        "source series": verbatim(source, "SeriesInstanceUID"),
        # One device for each model version, the same at every site.
        "device": f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, f'{PRODUCT} {model_version}').int}",
    }
    omit = () if blanks["source series"] else (_EVIDENCE,)
    sop_class = str(attributes.get("SOPClassUID", content.stencil.sop_class_uid))
    parts: list[bytes | memoryview] = [
        encoding.file_start(sop_class, instance, uid.ExplicitVRLittleEndian),
        content.stencil.fill(blanks, attributes, omit),
    ]
    if content.pixels is not None:
        parts += encoding.element_start(_PIXEL_DATA, "OB", content.pixels.size), content.pixels.data
    return ResultObject(kind, sop_class, instance, b"".join(parts))


def _provenance(source: Dataset, model_version: str) -> dict[str, Value]:
    return {
        "source class": sop_uid(source, "Class"),
        "source instance": sop_uid(source, "Instance"),
        "version": model_version or "unknown",
    }


def _creation(source: Dataset) -> dict[str, Value]:
    """Date the result in the source's time zone, since one offset covers all of an object."""
    offset = text(source, "TimezoneOffsetFromUTC")
    zone: tzinfo | None = None
    values: dict[str, Value] = {}
    if re.fullmatch(r"[+-](0[0-9]|1[0-4])[0-5][0-9]", offset) and offset != "-0000":
        zone = datetime.strptime(offset, "%z").tzinfo
        values["TimezoneOffsetFromUTC"] = offset
    now = datetime.now(zone)
    for event in ("InstanceCreation", "Series", "Content"):
        values |= {f"{event}Date": f"{now:%Y%m%d}", f"{event}Time": f"{now:%H%M%S}"}
    return values
