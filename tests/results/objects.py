"""Building results as the node does, and looking into them with other people's tools."""

import io
import subprocess
import tempfile

import pydicom

from cxr_node.dicom.header import read_dataset
from cxr_node.results import ResultKind, build_not_analysed, build_result
from tests.pixels.pictures import picture_of
from tests.support.programs import require
from tests.support.radiographs import chest_pixels, file_bytes, radiograph
from tests.support.readings import reading

SMALL = chest_pixels(96)
PICTURE = picture_of(radiograph(SMALL))


def received(**attributes):
    return read_dataset(file_bytes(radiograph(SMALL, **attributes)))


def every_kind(source, finding="pneumonia", **changes):
    return [build_result(kind, source, PICTURE, reading(finding, **changes)) for kind in ResultKind]


def not_analysed(source, reason="pixel data is truncated"):
    kinds = ResultKind.SR, ResultKind.TEXT_SR
    return [build_not_analysed(kind, source, reason, "made-up-1") for kind in kinds]


def parsed(result):
    return pydicom.dcmread(io.BytesIO(result.data))


def content_items(item):
    for child in item.get("ContentSequence", []):
        yield child
        yield from content_items(child)


def run_on(result, program, *options):
    with tempfile.NamedTemporaryFile() as file:
        file.write(result.data)
        file.flush()
        command = [require(program), *options, file.name]
        return subprocess.run(command, capture_output=True, text=True, errors="replace")


def validator_errors(result):
    report = run_on(result, "dciodvfy").stderr.splitlines()
    assert {"SCImage", "ComprehensiveSR", "Comprehensive3DSR", "BasicTextSR"} & set(report)
    return [line for line in report if line.startswith("Error")]
