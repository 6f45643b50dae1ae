"""What one sentence says: how far each negation and hedge reaches, after NegEx and ConText."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, auto

from cxr_models.findings import Presence
from cxr_models.reports.language import Findings, Match, Term

#: In words: from an organ to what is said of it, and from an "or" to the finding after it.
_NEAR_ORGAN = 8
_NEAR_OR = 4
_IGNORED, _GUESSED = "ignored", "guessed"
_SEPARATORS = frozenset(("stops", "commas", "ands", "ors"))
_STATES = (_IGNORED, _GUESSED, Presence.ABSENT, Presence.UNCERTAIN, Presence.PRESENT)
_HEDGED = (Presence.UNCERTAIN, _GUESSED)
_BEFORE = {f"{state}_before": state for state in _STATES}
_AFTER = {f"{state}_after": state for state in _STATES}


class Weight(IntEnum):
    """Of two statements about one finding, the weightier decides."""

    NORMAL = auto()
    DENIED = auto()
    UNCLEAR = auto()  #: it gives no label, but keeps the finding from being absent
    POSSIBLE_SIGN = auto()
    SIGN = auto()
    POSSIBLE = auto()
    STATED = auto()

    @property
    def presence(self) -> Presence:
        """The label that it gives."""
        if self <= Weight.DENIED:
            return Presence.ABSENT
        return Presence.PRESENT if self in (Weight.SIGN, Weight.STATED) else Presence.UNCERTAIN


@dataclass(slots=True)
class _Mention:
    term: Term
    state: str | None  #: None while no cue has reached it
    end: int


def statements(matches: list[Match]) -> Iterator[tuple[Weight, Findings]]:
    """What a sentence with these terms states, and of which findings."""
    for mention in _Sentence(matches).mentions:
        term, state = mention.term, mention.state
        if state == Presence.ABSENT:
            yield Weight.DENIED, term.names | term.signs | term.vague | term.hints
            yield Weight.NORMAL, term.denied
        elif state == Presence.UNCERTAIN:
            yield Weight.POSSIBLE, term.names
            yield Weight.POSSIBLE_SIGN, term.signs | term.vague | term.hints
        elif state == _GUESSED:
            yield Weight.POSSIBLE, term.names
            yield Weight.POSSIBLE_SIGN, term.signs | term.hints
            yield Weight.UNCLEAR, term.vague
        elif state != _IGNORED:
            yield Weight.STATED, term.names
            yield Weight.SIGN, term.signs | term.vague
            yield Weight.POSSIBLE_SIGN, term.hints
            yield Weight.NORMAL, term.normal


class _Sentence:
    """One pass over a sentence, which commas and conjunctions divide into items."""

    def __init__(self, matches: list[Match]) -> None:
        self.mentions: list[_Mention] = []
        self.state: str | None = None  # what the last cue says of the mentions after it
        self.crossed = 0  # how many items that cue has reached beyond its own
        self.inherited = False  # the item may yet turn out to be a statement of its own
        self.has_verb = self.verb_since_cue = False
        self.item_start = 0  # a place among the words
        self.in_item = self.in_list = self.in_reach = 0  # places among the mentions
        self.last: _Mention | None = None
        self.heading: _Mention | None = None  # a mention that stands before a colon
        self.last_or = self.last_and = -1
        self.organ: Findings = 0
        self.organ_end = 0
        self.organ_described = False
        self.description: Match | None = None
        # Nothing before the ", or" of a list starts a new statement.
        list_end = 0
        for term, start, _ in matches:
            if "commas" in term.cues and "ors" in term.cues:
                list_end = start
        for at, match in enumerate(matches[:-1], 1):
            term, start, end = match
            following, following_start, _ = matches[at]
            ends_item = following_start == end and not following.cues.isdisjoint(_SEPARATORS)
            if term.cues:
                self._cue(match, ends_item, listing=start < list_end)
            if term.about:
                self._mention(match, ends_item)
            if "colons" in term.cues and self.last and self.last.end == start:
                self.heading = self.last
                if end == matches[-1][1]:  # A template's field that nobody filled in.
                    self.heading.state = _IGNORED

    def _cue(self, match: Match, ends_item: bool, listing: bool) -> None:
        term, start, _ = match
        cues = term.cues
        before = after = None
        for cue in cues:
            if cue in _BEFORE:
                before = _BEFORE[cue]
            elif cue in _AFTER:
                after = _AFTER[cue]
        if after and (ends_item or not (before or "qualifiers" in cues)):
            self._reach_back(after, start)
            self.has_verb = self.verb_since_cue = True
            return
        if not cues.isdisjoint(_SEPARATORS):
            self._next_item(match)
        if "qualifiers" in cues and not listing:
            # The second test is for dictation without commas: "no fracture small effusion".
            opens_item = self.inherited and self.in_item == len(self.mentions)
            if opens_item or (self.last and self.last.end == start):
                self.state, self.inherited = None, False
        if "verbs" in cues:
            self.has_verb = self.verb_since_cue = True
        if before:
            self._reach_forward(before, listing)

    def _next_item(self, match: Match) -> None:
        term, start, end = match
        cues, count = term.cues, len(self.mentions)
        stops, alternative = "stops" in cues, "ors" in cues
        if stops or (self.verb_since_cue and not alternative):
            self.state = None
        if alternative:
            self.last_or = end
            if self.last and self.last.state is None and start - self.last.end <= 1:
                self.last.state = Presence.UNCERTAIN
        if "ands" in cues:
            self.last_and = end
        if stops or self.has_verb:
            self.in_list = count
            self.organ_described = True
        if self.in_item == count and start > self.item_start:
            self.last = None
        self.in_reach = self.in_list if alternative or "ands" in cues else count
        self.in_item, self.item_start = count, end
        self.crossed += 1
        self.inherited = self.state is not None and not alternative
        self.has_verb = False
        self.description = None

    def _reach_forward(self, state: str, listing: bool) -> None:
        # "No opacity to suggest it" stays a denial, and "assess for possible ..." a question.
        outranked = self.state == _IGNORED or (
            self.state == Presence.ABSENT and state in (*_HEDGED, Presence.PRESENT)
        )
        if not outranked or (self.inherited and not listing):
            self.state = state
        self.crossed, self.inherited, self.verb_since_cue = 0, False, False

    def _reach_back(self, state: str, start: int) -> None:
        reached = self.mentions[self.in_reach :]
        if not reached and start == self.item_start and self.last:  # "..., now resolved"
            if state != Presence.PRESENT or self.state is None:
                self.last.state = state if self.last.state != _IGNORED else _IGNORED
        elif state == Presence.PRESENT:
            if self.inherited and self.crossed == 1:
                for mention in self.mentions[self.in_item :]:
                    mention.state = state
        else:
            for mention in reached:
                if state != Presence.UNCERTAIN or mention.state in (None, Presence.PRESENT):
                    mention.state = state
        self.in_list = self.in_reach = len(self.mentions)
        self.inherited = False

    def _mention(self, match: Match, ends_item: bool) -> None:
        term, start, end = match
        if term.organs:
            listed = not (self.organ_described or self.has_verb)  # "the heart and lungs"
            self.organ = term.organs | (self.organ if listed else 0)
            self.organ_end, self.organ_described = end, False
            if self.description and start - self.description[2] <= 1:  # "enlarged heart"
                self._describe(self.description[0], end)
                self.organ = 0
        if term.organ_abnormal | term.organ_borderline | term.organ_normal:
            self.description = match
            alone = start == self.item_start and ends_item  # "stable, but enlarged"
            near = start - self.organ_end <= _NEAR_ORGAN
            if self.organ and near and (alone or not self.organ_described):
                if self.inherited and self.organ_end > self.item_start:
                    self.state, self.inherited = None, False
                self._describe(term, end)
                self.has_verb = True
        if term.names | term.signs | term.vague | term.hints | term.denied | term.normal:
            self._add(term, start, end)

    def _describe(self, description: Term, end: int) -> None:
        organ = self.organ
        said = Term(
            names=organ & description.organ_abnormal,
            hints=organ & description.organ_borderline,
            normal=organ & description.organ_normal,
        )
        self._add(said, end - 1, end)

    def _add(self, term: Term, start: int, end: int) -> None:
        state = self.state
        if state is None and start - self.last_or <= _NEAR_OR and self.last_or == self.item_start:
            state = Presence.UNCERTAIN
        last = self.last
        explains = state in _HEDGED and last and last.end > self.last_and
        if explains and last and last.state is None and last.term.signs | last.term.vague:
            last.state = Presence.UNCERTAIN  # The sign is there, but its cause is in doubt.
        if self.heading and self.heading.term.about & term.about:
            self.heading.state = _IGNORED  # What follows the colon speaks for it.
        self.last = _Mention(term, state, end)
        self.mentions.append(self.last)
