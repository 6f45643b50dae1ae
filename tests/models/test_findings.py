"""Bands, kinds, urgency and the adults-only rule."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cxr_models.findings import Band, Threshold, with_thresholds
from cxr_models.reading import Reading
from cxr_models.scoring import log_odds
from cxr_models.training.catalogue import CATALOGUE
from cxr_models.version.manifest import Activation

KEYS = [finding.key for finding in CATALOGUE]
shares = st.floats(0, 1)


def reading(child=False, thresholds=None, **scores):
    findings = with_thresholds(CATALOGUE, thresholds or {})
    return Reading("v", findings, dict.fromkeys(KEYS, 0.0) | scores, {}, child)


@pytest.mark.parametrize(
    ("scores", "finding"),
    [
        ({}, "none"),
        ({"cardiomegaly": 0.9}, "none"),
        ({"cardiomegaly": 0.9, "effusion": 0.6}, "effusion"),
        ({"pneumonia": 0.6, "effusion": 0.99}, "pneumonia"),
        ({"pneumonia": 0.9, "covid19": 0.8}, "covid19"),
        ({"pneumonia": 0.9, "covid19": 0.8, "pneumothorax": 0.5}, "pneumothorax"),
    ],
)
def test_the_finding_is_the_most_urgent_that_raises_priority(scores, finding):
    assert (reading(**scores).finding, reading(**scores).flagged) == (finding, finding != "none")


def test_a_kind_is_flagged_only_with_its_parent_and_is_switched_off_with_it():
    scores = {"pneumonia": 0.8, "covid19": 0.8}
    assert not reading(thresholds={"pneumonia": Threshold.at(0.9)}, **scores).found
    off = {"pneumonia": Threshold(flag=0.5, high=0.7, enabled=False)}
    assert not scores.keys() & reading(thresholds=off, **scores).assessments.keys()


@given(st.dictionaries(st.sampled_from(KEYS), shares))
def test_a_child_is_given_nothing_that_is_for_adults(scores):
    answer = reading(child=True, **scores).as_json()
    assert list(answer["findings"]) == ["pneumonia"]
    assert answer["finding"] in ("none", "pneumonia")


@given(shares, shares, shares, shares)
def test_a_higher_score_is_never_in_a_lower_band(flag, high, one, other):
    bands = [Threshold(flag=flag, high=high).band(score) for score in sorted([one, other])]
    assert bands == sorted(bands, key=list(Band).index)
    assert (bands[0] is Band.LOW) == (min(one, other) < flag or flag == 1)


def test_each_activation_gives_the_same_odds_for_the_same_probabilities():
    probabilities = np.array([[0.2, 0.5, 0.3]], np.float32)
    odds = np.log(probabilities / (1 - probabilities))
    outputs = {"sigmoid": odds, "softmax": np.log(probabilities) + 7, "none": probabilities}
    for name, output in outputs.items():
        np.testing.assert_allclose(log_odds(output, Activation(name)), odds, atol=1e-5)


def test_a_score_that_is_not_a_number_makes_no_reading():
    with pytest.raises(ValueError, match="between 0 and 1"):
        reading(effusion=float("nan"))
