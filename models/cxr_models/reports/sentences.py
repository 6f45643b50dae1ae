"""Splitting a report into sentences, and leaving out the sections that state no findings."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from cxr_models.reports.language import Language
from cxr_models.reports.terms import words_of

_HEADING_WORDS = 6
_HEADING_CHARACTERS = 60
#: No system wraps its lines shorter than this.
_WRAPPED_CHARACTERS = 40
_SENTENCE = re.compile(r"(?:[^.!?]++|(?<=\d)\.(?=\d)|(?<!\w)\?|\?(?= ?\w+ ?(?:\.|$)))++[.!?]?")
_BULLET = re.compile(r"[-*\u2022\u2013\ufffd]|\(?\d{1,2}[.)](?!\d)")
_LABEL = re.compile(r"[^\W\d][\w /&]{0,30}:")


@dataclass(slots=True)
class _Section:
    kind: str  #: a list of `Headings`, or empty for what comes before any heading
    lines: list[str]


def sentences(text: str, language: Language) -> Iterator[tuple[int, str]]:
    """Each sentence that can state a finding, with the number of its addendum or else 0."""
    sections = _sections(text, language)
    _trim_skipped(sections, language)
    addendum, after_report = 0, False
    for section in sections:
        if section.kind == "addendum":
            addendum += 1
        elif section.kind and not after_report:
            # An addendum that stands above the report ends where the report starts.
            addendum, after_report = 0, section.kind != "skipped"
        for passage in _passages(section.lines, language):
            held = ""
            for sentence in _SENTENCE.findall(passage):
                if sentence[-12:-1].rpartition(" ")[2].casefold() in language.abbreviations:
                    held += sentence
                else:
                    yield addendum, held + sentence
                    held = ""
            if held:
                yield addendum, held


def _sections(text: str, language: Language) -> list[_Section]:
    sections = [_Section("", [])]
    for line in text.splitlines():
        line = " ".join(line.split())
        words = words_of(line[:_HEADING_CHARACTERS])
        kind = language.headings.get(tuple(words))
        if kind and kind != "anatomy" and not line.endswith("."):
            sections.append(_Section(kind, []))
            continue
        if language.headings.get(tuple(words[:1])) == "addendum":  # A date or a name often follows.
            sections.append(_Section("addendum", []))
        start = at = 0
        for piece in line.split(":")[:-1]:
            at += len(piece) + 1
            if heading := _heading_at_end(piece, language):
                kind, length = heading
                if before := line[start : at - 1 - length].strip():
                    sections[-1].lines.append(before)
                sections.append(_Section(kind, []))
                start = at - 1 - length if kind == "anatomy" else at  # "Heart: enlarged"
        if start < len(line) or not line:
            sections[-1].lines.append(line[start:].strip())
    return sections


def _heading_at_end(piece: str, language: Language) -> tuple[str, int] | None:
    """The kind and length of the heading before a colon. Exports often lose the line breaks."""
    tail = piece[-_HEADING_CHARACTERS:].rpartition(".")[2]
    parts = tail.split(" ")[-_HEADING_WORDS:]
    for first in range(len(parts)):
        heading = " ".join(parts[first:])
        if first and not heading[:1].isupper():
            continue
        if kind := language.headings.get(tuple(words_of(heading))):
            return kind, len(heading)
    return None


def _trim_skipped(sections: list[_Section], language: Language) -> None:
    """Empty the skipped sections, but for findings that follow one with no heading of their own."""
    following = ""
    has_headings = any(each.kind in ("findings", "anatomy", "conclusion") for each in sections)
    for before, section in reversed(list(pairwise(sections))):
        if section.kind != "skipped":
            following = section.kind
            continue
        text = "\n".join(section.lines).strip()
        if following == "findings" or (has_headings and following in ("", "addendum")):
            section.lines = []
        elif before.kind == "findings" and "." not in "".join(before.lines):
            section.lines = text.partition(".")[2].split("\n")  # "Findings: Comparison: None. ..."
        elif has_headings or "\n\n" in text:
            section.lines = text.partition("\n\n")[2].split("\n")
        else:
            section.lines = list(_passages(text.split("\n"), language))[1:]
            if not section.lines and section is sections[-1]:  # The report is all on one line.
                section.lines = [" ".join(text.partition(". ")[2].split())]


def _passages(lines: list[str], language: Language) -> Iterator[str]:
    """The lines, with those joined that were only wrapped."""
    punctuated = any(line.endswith(".") for line in lines)
    passage: list[str] = []
    gap = False
    for line in lines:
        if line:
            if passage and not _runs_on(passage[-1], line, gap, punctuated, language):
                yield " ".join(passage)
                passage = []
            passage.append(line)
        gap = not line
    yield " ".join(passage)


def _runs_on(line: str, following: str, gap: bool, punctuated: bool, language: Language) -> bool:
    last = line.rpartition(" ")[2].casefold()
    if last.endswith("."):
        return last[:-1] in language.abbreviations
    if _LABEL.match(following):
        return False
    if last.endswith((",", ":", "/")):
        return True
    if _BULLET.match(following):
        return False
    if last in language.unfinished and not line.casefold().endswith(f": {last}"):
        return True
    if following[0].isupper() and not following[:2].isupper() and not line.isupper():
        return False
    if following[0].islower() and not line.islower():
        return True
    return not gap and (punctuated or len(line) >= _WRAPPED_CHARACTERS)
