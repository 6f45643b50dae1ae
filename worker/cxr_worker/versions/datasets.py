"""Labelled images for training and validation, from files or from the node's reviewed cases."""

from dataclasses import replace
from pathlib import Path

from sqlalchemy import select

from cxr_models.arrays import Picture
from cxr_models.examples import Example, patient_key
from cxr_models.label_files import LabelError, read_examples
from cxr_models.label_files.words import parse_view
from cxr_models.reader import NotAChest
from cxr_node.dicom.header import ADULT_AGE, Header, read_dataset
from cxr_node.errors import Declined, Unreadable
from cxr_node.faults import SetupError
from cxr_node.pixels import open_image
from cxr_node.store import Store
from cxr_node.store.reviews import LABELLABLE
from cxr_node.store.tables import Case

# Patients in twenty. A third is kept from training, for the validation that promotion needs.
_SPLITS = ("train",) * 10 + ("val",) * 3 + ("test",) * 7


def load_picture(path: Path) -> Picture:
    """The very picture that the node would score."""
    try:
        return open_image(path).picture
    except Declined as reason:
        raise NotAChest(str(reason)) from reason


def examples_in(data: Path, split: str | None = None) -> list[Example]:
    """Read a label file or class folders. DICOM headers supply what the labels leave out."""
    try:
        return list(map(_completed, read_examples(data, split)))
    except LabelError as error:
        raise SetupError(str(error)) from error


def labelled_cases(store: Store, split: str | None = None) -> list[Example]:
    """A patient's split follows from their ID alone, so it holds however many cases are added."""
    labelled = select(Case).where(
        Case.label.is_not(None),
        Case.image.is_not(None),
        Case.status.in_(LABELLABLE),  # One that was labelled in the queue may have proved damaged.
    )
    examples = []
    with store.db.read() as session:
        for case in session.scalars(labelled.order_by(Case.id)):
            example = _described(
                Example(store.spool.path(case.image or ""), case.label or "", ""), case
            )
            place = int(patient_key(example.patient or case.study_uid), 16) % len(_SPLITS)
            examples.append(replace(example, split=_SPLITS[place]))
    if not examples:
        raise SetupError("the node has no labelled cases")
    if chosen := [example for example in examples if split in (None, example.split)]:
        return chosen
    raise SetupError(f"no labelled case is in the split {split!r}; there are train, val and test")


def case_names(store: Store) -> dict[Path, str]:
    """What a report calls each labelled image, since a name in the spool leads to no case."""
    labelled = select(Case.id, Case.image).where(Case.label.is_not(None))
    with store.db.read() as session:
        rows = session.execute(labelled)
        return {store.spool.path(image): f"case {id}" for id, image in rows if image}


def _completed(example: Example) -> Example:
    try:
        return _described(example, Header.of(read_dataset(example.path, pixels=False)))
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
