"""From a report's text to a label for each finding that it speaks of."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cxr_models.findings import Presence
from cxr_models.reports.language import Findings, Language
from cxr_models.reports.sentences import sentences
from cxr_models.reports.statements import Weight, statements
from cxr_models.reports.terms import SHIPPED, InvalidTerms, TermsFile, read_terms, words_of

MAX_CHARACTERS = 200_000
_MAX_FINDINGS = 200
_TOO_LONG = f"it is longer than the limit of {MAX_CHARACTERS:,} characters"
_DOCUMENT_SIGNATURES = ("%PDF", "{\\rtf", "MSH|", "<?xml", "<!DOCTYPE", "<html")

#: The number of the addendum, then the weight. The greatest decides.
type _Rank = tuple[int, Weight]


class UnreadableReport(ValueError):
    """A report gives no labels. The message says why, and quotes nothing of it."""


class UnknownLanguage(UnreadableReport):
    """There are no terms for the language of a report."""


@dataclass(frozen=True, slots=True)
class Label:
    """What a report says of one finding, and the sentence that decided it."""

    presence: Presence
    sentence: str


def report_text(file: Path, encoding: str | None = None) -> str:
    """The text of a file, by default in any form of Unicode. Raises UnreadableReport."""
    most = 4 * (MAX_CHARACTERS + 1)
    try:
        with file.open("rb") as stream:
            content = stream.read(most + 1)
    except OSError as error:
        raise UnreadableReport(error.strerror) from error
    if len(content) > most:
        raise UnreadableReport(_TOO_LONG)
    return content.decode(encoding or json.detect_encoding(content), errors="replace")


class ReportReader:
    """Reads reports with the shipped terms and a site's own. Threads may share one."""

    def __init__(self, term_files: Sequence[Path] = ()) -> None:
        """Raises InvalidTerms."""
        self._bits: dict[str, Findings] = {}
        self._parents: dict[str, str] = {}
        self._languages: dict[str, Language] = {}
        for file in (SHIPPED, *term_files):
            terms = read_terms(file)
            try:
                self._add(terms)
            except ValueError as error:
                raise InvalidTerms(f"{file}: {error}") from error

    def _add(self, terms: TermsFile) -> None:
        for key, finding in terms.findings.items():
            self._bits.setdefault(key, 1 << len(self._bits))
            if parent := finding.parent:
                if parent not in self._bits or self._bits[parent] >= self._bits[key]:
                    raise ValueError(f"the parent of {key!r} must be a finding that comes earlier")
                self._parents[key] = parent
        if len(self._bits) > _MAX_FINDINGS:
            raise ValueError(f"there may be up to {_MAX_FINDINGS} findings")
        self._languages.setdefault(terms.language, Language()).add(terms, self._bits)

    def read(self, text: str) -> dict[str, Label]:
        """A label for each finding that the report speaks of. Raises UnreadableReport."""
        if len(text) > MAX_CHARACTERS:
            raise UnreadableReport(_TOO_LONG)
        if (
            "\0" in text.rstrip("\0")
            or "\x1b" in text
            or text.lstrip().startswith(_DOCUMENT_SIGNATURES)
        ):
            raise UnreadableReport("it is not plain text")
        words = Counter(words_of(text))
        if not words:
            raise UnreadableReport("it holds no words")
        language = max(self._languages.values(), key=lambda each: each.fit(words))
        if "\ufffd" in text and not language.is_ascii:
            raise UnreadableReport("some letters are lost, as it is not in the expected encoding")

        decided = self._decide(text, language)
        # Names and addresses can outnumber the words of a short report.
        deciding = Counter(words_of(" ".join({sentence for _, sentence in decided.values()})))
        if language.fit(words) < 0 and language.fit(deciding) <= 0:
            known = ", ".join(self._languages)
            raise UnknownLanguage(f"it is not in a language that has terms ({known})")
        return {
            key: Label(decided[key][0][1].presence, decided[key][1].strip())
            for key in self._bits
            if key in decided and decided[key][0][1] is not Weight.UNCLEAR
        }

    def _decide(self, text: str, language: Language) -> dict[str, tuple[_Rank, str]]:
        said: dict[_Rank, Findings] = {}
        first: list[tuple[_Rank, Findings, str]] = []
        for addendum, sentence in dict.fromkeys(sentences(text, language)):
            words = words_of(sentence)
            matches = language.matches(words)
            if any(term.about for term, _, _ in matches) and language.foreign.isdisjoint(words):
                for weight, findings in statements(matches):
                    if findings:
                        # A summary in an addendum takes back no finding.
                        rank = (0 if weight is Weight.NORMAL else addendum, weight)
                        if new := findings & ~said.get(rank, 0):
                            said[rank] = said.get(rank, 0) | new
                            first.append((rank, new, sentence))

        decided: dict[str, tuple[_Rank, str]] = {}
        for rank, findings, sentence in sorted(first, key=lambda each: each[0]):
            for key, bit in self._bits.items():
                if findings & bit:
                    decided[key] = rank, sentence
        self._imply(decided)
        return decided

    def _imply(self, decided: dict[str, tuple[_Rank, str]]) -> None:
        """As `with_implied`, but with the sentences, and with contradictions settled by rank."""
        kinds = [(key, self._parents[key]) for key in self._bits if key in self._parents]
        for kind, parent in reversed(kinds):
            if kind in decided and decided[kind][0][1] > Weight.DENIED:
                decided[parent] = max(decided[kind], decided.get(parent, decided[kind]))
        for kind, parent in kinds:
            if parent in decided and decided[parent][0][1] <= Weight.DENIED:
                decided[kind] = decided[parent]
