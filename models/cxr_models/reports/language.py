"""One language's terms, arranged so that a report is matched in one pass over its words."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from cxr_models.reports.terms import Mentions, Phrase, TermsFile, spellings

_MAX_PHRASES = 50_000

#: A set of findings, one bit for each, so that a term costs the same however many it speaks of.
type Findings = int


@dataclass(slots=True)
class Term:
    """All that one phrase means, and the longer phrases that start with it."""

    longer: dict[str, Term] = field(default_factory=dict)
    listed: bool = False  #: it is a whole phrase, and not only the start of one
    cues: set[str] = field(default_factory=set)
    about: Findings = 0  #: all that the fields below hold
    names: Findings = 0
    signs: Findings = 0
    vague: Findings = 0
    hints: Findings = 0
    denied: Findings = 0
    normal: Findings = 0
    organs: Findings = 0
    organ_abnormal: Findings = 0
    organ_borderline: Findings = 0
    organ_normal: Findings = 0


#: A term, the place of its first word, and the place after its last.
type Match = tuple[Term, int, int]


class Language:
    """The terms of one or more files that share a language."""

    def __init__(self) -> None:
        self.headings: dict[Phrase, str] = {}
        self.unfinished: set[str] = set()
        self.abbreviations: set[str] = set()
        self.foreign: set[str] = set()
        self.is_ascii = True
        self._files: list[TermsFile] = []
        self._skipped: set[str] = set()
        self._own: set[str] = set()
        self._international = set[str]()
        self._first: dict[str, Term] = {}
        self._count = 0

    def add(self, file: TermsFile, bits: Mapping[str, Findings]) -> None:
        """Take in a file's terms. Raises ValueError if they cannot be used."""
        self._files.append(file)
        self.is_ascii &= file.model_dump_json().isascii()
        for words, terms in (
            (self._skipped, file.words.skipped),
            (self.unfinished, file.words.unfinished),
            (self.abbreviations, file.words.abbreviations),
            (self.foreign, file.words.foreign),
            (self._own, file.words.common),
            (self._international, file.words.international),
        ):
            words.update(word for phrase in self._phrases(terms) for word in phrase)
        for section, terms in file.headings:
            for phrase in self._phrases(terms):
                self.headings[phrase] = section
        for cue, terms in file.cues:
            for term in self._terms(terms):
                term.cues.add(cue)
        for key, finding in file.findings.items():
            self._add_mentions(finding, bits[key])
        for group in file.groups:
            if unknown := set(group.findings) - set(bits):
                raise ValueError(f"a group names {min(unknown)!r}, which is not a finding")
            self._add_mentions(group, sum(bits[key] for key in set(group.findings)))
        if not any(each.cues.absent_before or each.cues.absent_after for each in self._files):
            raise ValueError("a new language needs cues.absent_before or cues.absent_after")

    def _add_mentions(self, mentions: Mentions, findings: Findings) -> None:
        for kind in Mentions.model_fields:
            for term in self._terms(getattr(mentions, kind)):
                if kind != "unless":  # That works by being the longer match.
                    setattr(term, kind, getattr(term, kind) | findings)
                    term.about |= findings

    def _phrases(self, terms: Sequence[str]) -> Iterator[Phrase]:
        for term in terms:
            for phrase in spellings(term):
                self._count += 1
                if self._count > _MAX_PHRASES:
                    raise ValueError(f"a language may have up to {_MAX_PHRASES:,} phrases")
                yield phrase

    def _terms(self, terms: Sequence[str]) -> Iterator[Term]:
        for phrase in self._phrases(terms):
            self._own.update(phrase)
            words = [word for word in phrase if word not in self._skipped]
            if not words:
                raise ValueError(f"{' '.join(phrase)!r} has only words that are skipped")
            following = self._first
            for word in words:
                term = following.get(word) or following.setdefault(word, Term())
                following = term.longer
            term.listed = True
            yield term

    def matches(self, words: Sequence[str]) -> list[Match]:
        """The longest term at each place, with no overlaps. The last one stands for the end."""
        first, skipped = self._first, self._skipped
        words = [word for word in words if word not in skipped]
        count = len(words)
        words.append("")
        found: list[Match] = []
        end = 0
        for start, word in enumerate(words):
            if word in first and start >= end:
                term: Term | None = first[word]
                longest, at = None, start
                while term:
                    at += 1
                    if term.listed:
                        longest, end = term, at
                    term = term.longer.get(words[at])
                if longest:
                    found.append((longest, start, end))
        found.append((_END, count, count))
        return found

    def fit(self, words: Counter[str]) -> int:
        """Below 0 if the words are not of this language; the higher, the surer that they are.

        Words that many languages share are no evidence either way.
        """
        score = 0
        for word, count in words.items():
            if len(word) > 1 and word not in self._international:
                # A placeholder for what was redacted may come any number of times.
                known = word in self._own or word in self._skipped
                score += 2 * count if known else -min(count, 3)
        return score


_END = Term(cues={"stops"})
