"""What changes between two sets of findings, in words: for a save, a promotion or a rollback."""

from collections.abc import Iterator, Sequence

from cxr_admin_ui.web.formats import threshold
from cxr_models.findings import Finding, applicable


def differences(before: Sequence[Finding], after: Sequence[Finding]) -> list[str]:
    """A sentence for each finding that is added, dropped or changed in any way."""
    old, new = _described(before), _described(after)
    lines = []
    for key, (title, facts) in new.items():
        if key not in old:
            stated = (f"{name} {facts[name]}" for name in ("flag threshold", "high threshold"))
            more = (facts[name] for name in ("state", "priority", "patients"))
            lines.append(f"{title} is added: {', '.join((*stated, *more))}.")
        elif changes := list(_changes(old[key][1], facts)):
            lines.append(f"{title}: {', '.join(changes)}.")
    gone = (title for key, (title, _) in old.items() if key not in new)
    return [*(f"{title} is no longer looked for." for title in gone), *lines]


def _changes(old: dict[str, str], new: dict[str, str]) -> Iterator[str]:
    for name, value in new.items():
        if value != old[name]:
            plain = name in ("state", "patients")
            yield f"now {value}" if plain else f"{name} {old[name]} \N{RIGHTWARDS ARROW} {value}"


def _described(findings: Sequence[Finding]) -> dict[str, tuple[str, dict[str, str]]]:
    looked_for = applicable(findings, child=False)
    titles = {each.key: each.title for each in findings}

    def state(finding: Finding) -> str:
        if finding.key not in looked_for:
            return "switched off"
        return "never flagged" if finding.threshold.flag == 1 else "switched on"

    return {
        each.key: (
            each.title,
            {
                "state": state(each),
                "name": each.title,
                "wording": each.phrase,
                "SNOMED code": each.snomed,
                "flag threshold": threshold(each.threshold.flag),
                "high threshold": threshold(each.threshold.high),
                "priority": f"urgency {each.urgency}" if each.urgency else "raises no priority",
                "patients": "for adults only" if each.adults_only else "for all ages",
                "kind of": titles.get(each.parent or "", "nothing"),
            },
        )
        for each in findings
    }
