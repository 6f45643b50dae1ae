"""The measurement groups of a TID 1500 report: one for each finding that was looked for."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from cxr_models.findings import Assessment
from cxr_models.reading import Reading
from cxr_models.version.manifest import NETWORK_TITLES
from cxr_node.dicom.encoding import Value
from cxr_node.results import documented, templates, wording
from cxr_node.results.codes import Code, Measurement, band_code, code_of, name_code
from cxr_node.results.region import hottest_outline, shown_heat
from cxr_node.results.stencil import code_item, new_uid

_EDGE_MARK = np.array([(0.002, 0.1), (0.002, 0.11)])  # a line: OHIF draws a point as an arrow
_NARRATIVE = Code("111412", "Narrative Summary", "DCM")
_LUNG, _CHEST = Code("39607008", "Lung", "SCT"), Code("816094009", "Chest", "SCT")
_SIDES = {"right": Code("24028007", "Right", "SCT"), "left": Code("7771000", "Left", "SCT")}
_ZONES = {
    "upper": Code("281392002", "Upper zone of lung", "SCT"),
    "middle": Code("281393007", "Middle zone of lung", "SCT"),
    "lower": Code("281394001", "Lower zone of lung", "SCT"),
}
_PLACE = re.compile(f"({'|'.join(_SIDES)}) ({'|'.join(_ZONES)})")


def measurement_groups(
    reading: Reading, size: tuple[int, int], image: Mapping[str, Value]
) -> bytes:
    """Encode every group. `size` is the source's columns and rows, and `image` refers to it."""
    groups, heat = _grouped(reading), shown_heat(reading)
    outline = hottest_outline(heat) if heat else None
    narrative = f"{wording.headline(reading)}. {wording.scope(reading)} {wording.DISCLAIMER}"
    summary = templates.outcome(bool(reading.found))
    encoded = []
    for at, group in enumerate(groups):
        finding = group[0].finding
        is_documented = finding.key == documented.FINDING
        is_hot = heat is not None and any(each.finding.key == heat.finding for each in group)
        region = outline if is_hot else None
        # Apart, since OHIF writes each group's numbers beside its mark.
        edge = _EDGE_MARK + np.array([0, 0.85 * at / len(groups)])
        blanks = {**image, "mark": (edge if region is None else region) * size}
        numbers = _measurements(reading, group)
        blanks["measurements"] = b"".join(
            _measurement(each, blanks, marked=region is None and not place)
            for place, each in enumerate(numbers)
        )
        extent = "Whole image" if region is None else "Hottest region"
        blanks |= {
            "tracking name": extent if is_documented else finding.key,
            "tracking": new_uid(),
            "finding": code_item(_finding_code(reading, group)),
            "site": code_item(_LUNG if is_documented else _CHEST),
            "zones": _zones(wording.zone_of(reading, group[0])),
            # The first group also speaks for the whole image.
            "evaluations": (b"" if at else summary) + b"".join(map(_band, group)),
            "narrative": b"" if at else templates.text(_NARRATIVE, narrative),
        }
        encoded.append(templates.group(region=region is not None).fill(blanks))
    return b"".join(encoded)


def _grouped(reading: Reading) -> list[list[Assessment]]:
    """What raises priority leads, so that a receiver that reads one group misses no flag."""
    shared = documented.assessments(reading)
    keys = {each.finding.key for each in shared}
    groups = [shared] if shared else []
    groups += [[each] for key, each in reading.assessments.items() if key not in keys]
    return sorted(groups, key=lambda group: -max(e.finding.urgency * e.flagged for e in group))


def _finding_code(reading: Reading, group: Sequence[Assessment]) -> Code:
    if flagged := [each for each in group if each.flagged]:
        return code_of(flagged[-1].finding)
    # The public codes for a negative all claim a normal chest.
    return Code("NOT.FOUND" if reading.flagged else "NOT.FLAGGED", wording.group_headline(group))


def _measurements(reading: Reading, group: Sequence[Assessment]) -> Iterator[Measurement]:
    # OHIF shows the names of measurements but not the finding, so this name carries the verdict.
    has_band = group[0].flagged and not documented.covers_version(reading)
    ending = f" ({group[0].band} band), AI score" if has_band else ", AI score"
    verdict = wording.shortened(wording.group_headline(group), wording.LONGEST - len(ending))
    finding, networks = group[0].finding, list(reading.network_scores)
    if finding.key == documented.FINDING:
        yield from documented.measurements(reading, verdict + ending)
        networks = [name for name in networks if name not in NETWORK_TITLES]
    else:
        yield Measurement(name_code("SCORE", finding, verdict + ending), group[0].score)
        threshold = name_code("THRESH", finding, "Threshold (unverified AI)")
        yield Measurement(threshold, finding.threshold.flag)
    for name in networks:
        if (score := reading.network_scores[name].get(finding.key)) is not None:
            meaning = f"{wording.model_name(name)}: {finding.title}"
            yield Measurement(name_code("SCORE", finding, meaning, name), score, name)


def _measurement(measurement: Measurement, blanks: Mapping[str, Value], *, marked: bool) -> bytes:
    own: dict[str, Value] = {
        "name": code_item(measurement.name),
        "value": round(100 * float(measurement.share), 2),
        "network": wording.model_name(measurement.network),
    }
    stencil = templates.measurement(of_network=bool(measurement.network), marked=marked)
    return stencil.fill({**blanks, **own})


def _zones(zone: str) -> bytes:
    places = _PLACE.findall(zone)
    return b"".join(templates.site(_ZONES[third], _SIDES[side]) for side, third in places)


def _band(assessment: Assessment) -> bytes:
    name = name_code("BAND", assessment.finding, f"{assessment.finding.title} band")
    return templates.coded(name, band_code(assessment.band))
