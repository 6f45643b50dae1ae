"""Reports and messages as they were sent, read back from their own bytes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset, dcmread

from cxr_node.settings.notices import HL7_CHARACTER_SETS


@dataclass(frozen=True)
class Item:
    name: str
    value: str
    children: list[Item]

    def walk(self) -> Iterator[Item]:
        """This item and all below it."""
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(frozen=True)
class Report:
    title: str
    summary: str  #: its own words for a reader, which lie deep in `content`
    content: list[Item]


def read_message(message: bytes) -> str:
    """An HL7 message with a segment to a line, or a webhook's JSON with a value to a line."""
    if not message.startswith(b"MSH"):
        return json.dumps(json.loads(message), indent=2, ensure_ascii=False)
    fields = message.partition(b"\r")[0].decode(errors="replace").split("|")
    encoding = next(
        (HL7_CHARACTER_SETS[f] for f in fields[17:] if f in HL7_CHARACTER_SETS), "utf-8"
    )
    return message.decode(encoding, errors="replace").replace("\r", "\n")


def read_report(path: Path) -> Report | None:
    """A Structured Report as a tree of text, or None if its file is gone."""
    try:
        report = dcmread(path, stop_before_pixels=True)
    except FileNotFoundError:
        return None
    root = _item(report)
    summary = next((each.value for each in root.walk() if each.name == "Narrative Summary"), "")
    return Report(str(report.get("SeriesDescription", "")), summary, root.children)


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
