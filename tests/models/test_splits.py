from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cxr_models.classes import CLASSES, labels_of
from cxr_models.examples import Example, identified
from cxr_models.training.options import TrainingError
from cxr_models.training.splits import train_and_val

cohorts = st.lists(st.tuples(st.integers(0, 30), st.sampled_from(CLASSES)), min_size=1, max_size=80)


def patients(examples):
    return {example.patient for example in examples}


@given(cohorts, st.integers(0, 99))
def test_every_image_is_used_and_no_patient_is_on_both_sides(cohort, seed):
    examples = [
        Example(Path(str(n)), labels_of(label), f"P{p}") for n, (p, label) in enumerate(cohort)
    ]
    train, val = train_and_val(examples, seed)
    assert {*train, *val} == set(examples)
    assert not patients(train) & patients(val)
    assert patients(train_and_val(examples[::-1], seed)[1]) == patients(val)


def test_a_test_patient_is_not_trained_on_even_through_an_image_with_no_split():
    rows = [("A", "test"), ("A", ""), ("B", "val"), ("C", "")]
    examples = [Example(Path(str(n)), {}, p, split=s) for n, (p, s) in enumerate(rows)]
    assert tuple(map(patients, train_and_val(examples, 0))) == ({"C"}, {"B"})


def test_an_external_patient_is_never_trained_or_calibrated_on():
    examples = [Example(Path(str(n)), {}, str(n), split="external" * (n > 4)) for n in range(20)]
    assert set.union(*map(patients, train_and_val(examples, 0))) == set("01234")


def test_a_patient_in_two_splits_is_refused():
    examples = [Example(Path(split), {}, "A", split=split) for split in ("train", "val")]
    with pytest.raises(TrainingError, match="is in train and val"):
        train_and_val(examples, 0)


def test_images_with_no_patient_are_told_apart_by_content(tmp_path):
    for name, content in {"a": "one", "copy": "one", "b": "other"}.items():
        (tmp_path / name).write_text(content)
    a, copy, b = (identified(Example(tmp_path / n, {}, "")) for n in ("a", "copy", "b"))
    assert a.patient == copy.patient != b.patient
