"""Building the encoded result objects for one source image."""

import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, tzinfo

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.dataset import Dataset

from cxr_node.dicom import encoding
from cxr_node.dicom.attributes import tag_and_vr, text, word
from cxr_node.dicom.encoding import Value
from cxr_node.dicom.equipment import PRODUCT
from cxr_node.dicom.header import is_child, sop_uid
from cxr_node.errors import Unreadable
from cxr_node.results import templates, wording
from cxr_node.results.drawing import draw_heatmap
from cxr_node.results.identity import inherited, verbatim
from cxr_node.results.kinds import ResultKind
from cxr_node.results.region import hottest_outline
from cxr_node.results.scores import quantities
from cxr_node.results.stencil import Stencil
from cxr_node.results.verdict import FINDINGS, Verdict

# High, so that viewers list and open the radiographs first.
_SERIES_NUMBERS = {ResultKind.HEATMAP: 9001, ResultKind.SR: 9002, ResultKind.TEXT_SR: 9003}
_EDGE_MARK = np.array([(0.002, 0.1), (0.002, 0.11)])  # a line: OHIF draws a point as an arrow
_EVIDENCE = int(tag_and_vr("CurrentRequestedProcedureEvidenceSequence")[0])
_PIXEL_DATA = int(tag_and_vr("PixelData")[0])


@dataclass(frozen=True)
class ResultObject:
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
    kind: ResultKind, source: Dataset, picture: NDArray[np.uint8], verdict: Verdict
) -> ResultObject:
    """Build one object, in a new series of the source's study.

    Raises Unreadable if the source lacks the UIDs to address it by.
    """
    if kind == ResultKind.HEATMAP:
        content = _heatmap(source, picture, verdict)
    elif kind == ResultKind.SR:
        content = _measurement_report(source, verdict)
    else:
        content = _text_report(source, verdict)
    return _assemble(ResultKind(kind), source, content, verdict.model_version)


def build_not_analysed(
    kind: ResultKind, source: Dataset, reason: str, model_version: str
) -> ResultObject:
    """Build a report, of either SR kind, that says why there is no result."""
    if kind == ResultKind.HEATMAP:
        raise ValueError("an image that was not analysed has no heatmap")
    headline = f"{wording.NOT_ANALYSED}: {reason}"
    paragraphs = [wording.NO_CONCLUSION, wording.DISCLAIMER]
    stencil = templates.text_report(None, len(paragraphs), kind)
    short = headline if len(headline) <= 59 else f"{headline[:56]}..."
    content = _Content(stencil, f"{short} (AI)", _prose(headline, paragraphs))
    return _assemble(ResultKind(kind), source, content, model_version)


def warm_up(models: tuple[str, ...]) -> None:
    """Do at start-up what the first adult of each finding would otherwise wait for."""
    scores = {"normal": 0.5, "pneumonia": 0.25, "covid19": 0.25}
    by_model, heat = dict.fromkeys(models, scores), np.ones((2, 2), np.float32)
    for finding in FINDINGS:
        verdict = Verdict(finding != "none", finding, scores, by_model, "0", 0, 0, heat)
        _measurement_report(Dataset(), verdict)
        _heatmap(Dataset(), np.zeros((2, 2), np.uint8), verdict)


def _measurement_report(source: Dataset, verdict: Verdict) -> _Content:
    numbers = quantities(verdict, verdict.mentions_covid19(is_child(source)))
    outline = hottest_outline(verdict)
    size = word(source, "Columns"), word(source, "Rows")
    headline = wording.headline(verdict.finding)
    blanks: dict[str, Value] = {
        "mark": (_EDGE_MARK if outline is None else outline) * size,
        "tracking": _new_uid(),
        "narrative": f"{headline}. {wording.SCOPE} {wording.DISCLAIMER}",
        **{quantity.code: value for quantity, value in numbers.items()},
    }
    stencil = templates.measurement_report(
        verdict.finding, tuple(numbers), region=outline is not None
    )
    return _Content(stencil, wording.series_description(verdict, "report"), blanks)


def _text_report(source: Dataset, verdict: Verdict) -> _Content:
    with_covid19 = verdict.mentions_covid19(is_child(source))
    paragraphs = [
        f"{wording.score_line(verdict)}.",
        *([f"{wording.covid19_line(verdict)}."] if with_covid19 else []),
        f"Pneumonia score by model: {wording.models_line(verdict)}.",
        wording.SCOPE,
        wording.DISCLAIMER,
    ]
    return _Content(
        templates.text_report(verdict.finding, len(paragraphs), ResultKind.TEXT_SR),
        wording.series_description(verdict, "text"),
        _prose(wording.headline(verdict.finding), paragraphs),
    )


def _prose(headline: str, paragraphs: list[str]) -> dict[str, Value]:
    return {"headline": headline, **{f"paragraph {n}": each for n, each in enumerate(paragraphs)}}


def _heatmap(source: Dataset, picture: NDArray[np.uint8], verdict: Verdict) -> _Content:
    pixels = draw_heatmap(picture, verdict)
    headline = wording.headline(verdict.finding)
    attributes: dict[str, Value] = {
        "Rows": pixels.shape[0],
        "Columns": pixels.shape[1],
        "PatientOrientation": _orientation(source),
        "ImageComments": f"{headline}. {wording.score_line(verdict)}. {wording.DISCLAIMER}",
        # We draw no identity, but the radiograph under the heat may carry some.
        "BurnedInAnnotation": "NO" if text(source, "BurnedInAnnotation") == "NO" else "YES",
    }
    if text(source, "LossyImageCompression") == "01":
        attributes["LossyImageCompression"] = "01"
    description = wording.series_description(verdict, "heatmap")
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
    instance = _new_uid()
    attributes = {
        **inherited(source),
        **_creation(source),
        **content.attributes,
        "SeriesNumber": _SERIES_NUMBERS[kind],
        "SeriesDescription": content.description,
    }
    source_class, source_instance = sop_uid(source, "Class"), sop_uid(source, "Instance")
    if not (source_class and source_instance):
        raise Unreadable("no SOP Class and Instance UID for a result to refer to")
    blanks = {
        **content.blanks,
        "instance": instance,
        "series": _new_uid(),
        "study": attributes["StudyInstanceUID"],
        "source class": source_class,
        "source instance": source_instance,
        "source series": verbatim(source, "SeriesInstanceUID"),
        "version": model_version or "unknown",
        # One device for each model version, the same at every site.
        "device": f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, f'{PRODUCT} {model_version}').int}",
    }
    omit = () if blanks["source series"] else (_EVIDENCE,)
    sop_class = content.stencil.sop_class_uid
    parts: list[bytes | memoryview] = [
        encoding.file_start(sop_class, instance, uid.ExplicitVRLittleEndian),
        content.stencil.fill(blanks, attributes, omit),
    ]
    if content.pixels is not None:
        parts += encoding.element_start(_PIXEL_DATA, "OB", content.pixels.size), content.pixels.data
    return ResultObject(kind, sop_class, instance, b"".join(parts))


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


def _new_uid() -> str:
    return f"2.25.{uuid.uuid4().int}"
