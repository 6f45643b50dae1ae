"""Every sentence that a result says, so that all its objects agree.

All of it is ASCII, since a result inherits the character set of its source.
"""

from collections.abc import Iterator, Sequence

from cxr_models.findings import Assessment
from cxr_models.reading import Reading
from cxr_models.version.manifest import NETWORK_TITLES
from cxr_node.results import documented

NOT_ANALYSED = "Not analysed"
DISCLAIMER = "Unverified AI result, not from a cleared medical device."
NO_CONCLUSION = "This says nothing about the patient. The image needs reading as usual."
NOT_A_PROBABILITY = "A score is not a probability."

LONGEST = 64  # of a series description, and of a code's meaning
_AMPLE = 4000


def headline(reading: Reading, room: int = _AMPLE) -> str:
    """What was found, or else what was looked for, as fully as `room` characters allow."""
    for text in _headlines(reading):
        if len(text) <= room:
            break
    return shortened(text, room)


def _headlines(reading: Reading) -> Iterator[str]:
    """Ways to say the same, from the fullest to the shortest."""
    found = _found(reading.found)
    absent = [_lower(each.finding.phrase) for each in _looked_for(reading) if not each.flagged]
    if found:
        first, has_kind = _upper(found[0]), any(each.finding.parent for each in reading.found)
        comma = "; " if has_kind else ", "
        listed = _upper(comma.join(found))
        whole = listed if has_kind else f"{_upper(_joined(found, 'and'))} found"
        if absent and not reading.flagged:
            for start in (whole, listed):
                yield f"{start}; no {_joined(absent, 'or')}"
        yield from (whole, listed)
        for count in range(len(found) - 1, 0, -1):
            yield f"{comma.join([first, *found[1:count]])} +{len(found) - count} more"
    elif absent:
        yield f"No {_joined(absent, 'or')} found"
        yield f"No {_joined(absent, 'or')}"
        for count in range(len(absent) - 1, 0, -1):
            yield f"Not flagged for {', '.join(absent[:count])} +{len(absent) - count} more"
    else:
        yield f"{NOT_ANALYSED}: nothing was looked for"


def _found(flagged: Sequence[Assessment]) -> list[str]:
    """A phrase for each finding, in the order given. A kind is only ever suggested."""
    findings = {each.finding.key: each.finding for each in flagged}
    kinds: dict[str, list[str]] = {}
    for finding in findings.values():
        root = finding
        while root.parent in findings:
            root = findings[root.parent]
        kinds.setdefault(root.key, []).extend([] if root is finding else [_lower(finding.phrase)])
    return [
        _lower(findings[key].phrase) + (f", possibly {_joined(own, 'or')}" if own else "")
        for key, own in kinds.items()
    ]


def group_headline(assessments: Sequence[Assessment]) -> str:
    """The headline of one finding, which its kinds may follow."""
    first, *kinds = assessments
    if not first.flagged:
        return f"No {_lower(first.finding.phrase)} found"
    flagged = [each for each in kinds if each.flagged]
    (phrase,) = _found([first, *flagged])
    if first.finding.parent:
        return f"Possibly {phrase}"
    return _upper(phrase) + ("" if flagged else " found")


def series_description(reading: Reading, what: str) -> str:
    """Put the verdict first, since series lists show only the first few words."""
    start = "FLAGGED: " if reading.flagged else ""
    # The same room for each object, so that a study's series all say the same.
    return f"{start}{headline(reading, LONGEST - len(f'{start} (AI heatmap)'))} (AI {what})"


def scope(reading: Reading, room: int = _AMPLE) -> str:
    """What was looked for, and what was not. With too little `room`, the caller lists the first."""
    titles = [_lower(each.finding.title) for each in _looked_for(reading)]
    but = f" but {_joined(titles, 'and')}" if titles else ""
    rest = f"was looked for: {not_excluded(reading)}"
    whole = f"Nothing{but} {rest}"
    return whole if len(whole) <= room else f"Nothing but the findings listed here {rest}"


def not_excluded(reading: Reading) -> str:
    """End a sentence with what a reader might wrongly take to be ruled out."""
    names = []
    if "nodule_mass" not in reading.assessments:
        names += ["masses"] if documented.covers_version(reading) else ["masses", "nodules"]
    if "pneumothorax" not in reading.assessments:
        names += ["pneumothorax"]
    rest = f"{_joined([*names, 'all else'], 'and')} are" if names else "other disease is"
    return f"{rest} not excluded."


def band_line(reading: Reading, assessment: Assessment) -> str:
    """A finding's band, and where it lies if that is known."""
    zone = zone_of(reading, assessment)
    return f"{assessment.finding.title}: {assessment.band} band{f', {zone}' if zone else ''}."


def zone_of(reading: Reading, assessment: Assessment) -> str:
    """Where a flagged finding lies, or nothing."""
    return reading.zones.get(assessment.finding.key, "") if assessment.flagged else ""


def score_line(assessment: Assessment) -> str:
    """A finding's score and threshold."""
    finding = assessment.finding
    name = "flag threshold" if finding.urgency and not finding.parent else "threshold"
    score = percent(assessment.score)
    return f"{finding.title} score {score}, {name} {finding.threshold.flag:.1%}."


def network_lines(reading: Reading) -> Iterator[str]:
    """Each network's score for what was found, or else for the first finding."""
    looked_for = _looked_for(reading)
    for assessment in [each for each in looked_for if each.flagged] or looked_for[:1]:
        key = assessment.finding.key
        if scores := [
            f"{model_name(name)} {percent(own[key])}"
            for name, own in reading.network_scores.items()
            if key in own
        ]:
            yield f"{assessment.finding.title} score by model: {', '.join(scores)}."


def model_name(key: str) -> str:
    """What a reader is shown as a network's name."""
    return NETWORK_TITLES.get(key, key)


def percent(score: float) -> str:
    """A score is never a certainty, so rounding must not make it read as one."""
    return f"{min(max(score, 0.001), 0.999):.1%}"


def shortened(text: str, room: int) -> str:
    """Cut a text that is longer than `room`, and show that it was cut."""
    return text if len(text) <= room else f"{text[: room - 3]}..."


def _looked_for(reading: Reading) -> list[Assessment]:
    """Leave out the kinds, which their parents include."""
    return [each for each in reading.assessments.values() if not each.finding.parent]


def _joined(names: Sequence[str], word: str) -> str:
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if names[1:] else names[0]


def _lower(name: str) -> str:
    """For the middle of a sentence. An abbreviation keeps its capitals."""
    return name[0].lower() + name[1:] if name[1:2].islower() else name


def _upper(text: str) -> str:
    return text[0].upper() + text[1:]
