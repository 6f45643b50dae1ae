"""A finding's most confident errors, as pictures."""

from cxr_models.examples import Loader
from cxr_models.validation.pictures import thumbnail
from cxr_models.validation.readings import Namer, Scored, Served
from cxr_models.validation.results import Miss

_OF_A_KIND = 6


def worst_misses(
    key: str, scored: list[Scored], load: Loader, served: Served, name_of: Namer
) -> list[Miss]:
    """Those not flagged and then those flagged wrongly, one for each patient."""
    # With the other findings switched off, the heat can only be this one's or its parent's.
    off = {k: t.model_copy(update={"enabled": False}) for k, t in served.thresholds.items()}
    alone = Served(served.reader, off | {k: served.thresholds[k] for k in served.lineage(key)})

    def shown(image: Scored) -> Miss:
        # Read again: keeping every picture until the worst are known would not fit in memory.
        picture = load(image.example.path)
        heat = alone.read(picture, image.example).heat
        return Miss(
            file=name_of(image.example),
            present=image.example.labels[key],
            score=image.reading.scores[key],
            source=image.example.source,
            picture=thumbnail(picture),
            heat=thumbnail(picture, heat.ensemble) if heat else None,
        )

    misses: list[Miss] = []
    for flagged in (False, True):
        worst: dict[str | bytes, Scored] = {}
        for image in sorted(scored, key=lambda each: each.reading.scores[key], reverse=flagged):
            if image.reading.assessments[key].flagged == flagged != image.example.labels[key]:
                worst.setdefault(image.example.patient or image.digest, image)
        misses += map(shown, list(worst.values())[:_OF_A_KIND])
    return misses
