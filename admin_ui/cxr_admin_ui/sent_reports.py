"""A Structured Report as it was sent, read back from its own file."""

from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset, dcmread


@dataclass(frozen=True)
class Item:
    name: str
    value: str
    children: list["Item"]


def read_report(path: Path) -> Item | None:
    try:
        report = dcmread(path, stop_before_pixels=True)
    except FileNotFoundError:
        return None
    root = _item(report)
    return Item(root.name, str(report.get("SeriesDescription", "")), root.children)


def _item(content: Dataset) -> Item:
    children = [_item(each) for each in content.get("ContentSequence", ())]
    name = _meaning(content, "ConceptNameCodeSequence") or content.get("ValueType", "").capitalize()
    return Item(name, _value(content), children)


def _value(content: Dataset) -> str:
    match content.get("ValueType"):
        case "CODE":
            return _meaning(content, "ConceptCodeSequence")
        case "NUM":
            measured = content.MeasuredValueSequence[0]
            unit = measured.MeasurementUnitsCodeSequence[0].CodeValue
            return f"{float(measured.NumericValue):g} {unit if unit[0] not in '1{' else ''}".strip()
        case "IMAGE":
            return str(content.ReferencedSOPSequence[0].ReferencedSOPInstanceUID)
        case "SCOORD":
            return f"{content.GraphicType.capitalize()} of {len(content.GraphicData) // 2} points"
    plain = ("TextValue", "UID", "PersonName", "DateTime", "Date", "Time")
    return next((str(content.get(keyword)) for keyword in plain if keyword in content), "")


def _meaning(content: Dataset, keyword: str) -> str:
    return str(content[keyword][0].CodeMeaning) if content.get(keyword) else ""
