"""Labelled images for training and validation, from files or from the node's reviewed cases."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from sqlalchemy import select

from cxr_models.arrays import Picture
from cxr_models.chest_check import ChestCheck
from cxr_models.examples import Example, patient_key
from cxr_models.findings import Finding, Presence
from cxr_models.label_files import LabelError, read_examples
from cxr_models.label_files.words import parse_view
from cxr_models.reader import NotAChest
from cxr_models.training.catalogue import CATALOGUE
from cxr_models.version import ModelVersion
from cxr_node.dicom.header import ADULT_AGE, Header, read_dataset
from cxr_node.errors import Declined, Unreadable
from cxr_node.faults import SetupError
from cxr_node.pixels import open_image
from cxr_node.pixels.orientation import Orientation
from cxr_node.store import Store, integrity
from cxr_node.store.reviews import LABELLABLE
from cxr_node.store.tables import IS_LABELLED, Case, Label

log = logging.getLogger(__name__)

# Patients in twenty. A third is kept from training, for the validation that promotion needs.
_SPLITS = ("train",) * 10 + ("val",) * 3 + ("test",) * 7


def load_picture(path: Path) -> Picture:
    """The very picture that the node would score: upright, unless the pixels refute the header."""
    try:
        image = open_image(path)
    except Declined as reason:
        raise NotAChest(str(reason)) from reason
    if image.orientation.is_upright:
        return image.picture
    upright = image.orientation.upright(image.picture)
    return image.picture if _chest_check().survey(upright).objection else upright


@cache
def _chest_check() -> ChestCheck:
    return ChestCheck.of(ModelVersion.shipped())


def with_catalogue(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """A version's findings, and then the others that training could learn."""
    keys = {each.key for each in findings}
    return (*findings, *(each for each in CATALOGUE if each.key not in keys))


def examples_in(data: Path, findings: Sequence[Finding], split: str | None = None) -> list[Example]:
    """Read a label file or class folders. DICOM headers supply what the labels leave out."""
    try:
        return list(map(_completed, read_examples(data, findings, split)))
    except LabelError as error:
        raise SetupError(str(error)) from error


def labelled_cases(store: Store, split: str | None = None) -> list[Example]:
    """A patient's split follows from their ID alone, so it holds however many cases are added."""
    firm = (
        select(Case, Label.finding, Label.presence)
        .join(Label)
        .where(
            Label.presence != Presence.UNCERTAIN,
            Case.image.is_not(None),
            Case.status.in_(LABELLABLE),  # One labelled in the queue may have proved damaged.
        )
    )
    labelled: dict[Case, dict[str, bool]] = defaultdict(dict)
    with store.db.read() as session:
        for case, finding, presence in session.execute(firm.order_by(Case.id, Label.finding)):
            labelled[case][finding] = presence is Presence.PRESENT
    if not labelled:
        raise SetupError("the node has no labelled cases")
    examples, damaged = [], 0
    for case, labels in labelled.items():
        example = _described(Example(store.spool.path(case.image or ""), labels, ""), case)
        own_split = _SPLITS[int(patient_key(example.patient or case.study_uid), 16) % len(_SPLITS)]
        if split not in (None, own_split):
            continue
        if integrity.image_is_intact(store, case):
            examples.append(replace(example, split=own_split))
        else:
            log.warning("case %d is left out: %s", case.id, integrity.DAMAGED_IMAGE)
            damaged += 1
    if examples:
        return examples
    if damaged:
        raise SetupError("the image of every labelled case is missing from the spool or damaged")
    raise SetupError(f"no labelled case is in the split {split!r}; there are train, val and test")


def case_names(store: Store) -> dict[Path, str]:
    """What a report calls each labelled image, since a name in the spool leads to no case."""
    labelled = select(Case.id, Case.image).where(IS_LABELLED)
    with store.db.read() as session:
        rows = session.execute(labelled)
        return {store.spool.path(image): f"case {id}" for id, image in rows if image}


def _completed(example: Example) -> Example:
    try:
        header = read_dataset(example.path, pixels=False)
        if not Orientation.of(header).is_upright:  # Boxes may have been drawn either way up.
            example = replace(example, boxes=())
        return _described(example, Header.of(header))
    except Unreadable, OSError:
        return example  # A PNG or JPEG, or a bad file, which loading will report.


def _described(example: Example, facts: Header | Case) -> Example:
    age_group = (
        "" if facts.age_years is None else "adult" if facts.age_years >= ADULT_AGE else "child"
    )
    return replace(
        example,
        # Without the issuer: taking two patients for one is safe, and the reverse would leak.
        patient=example.patient or facts.patient_id,
        source=example.source or facts.device,
        view=example.view or parse_view(facts.view),
        age_group=example.age_group or age_group,
        sex=example.sex or facts.sex,
    )
