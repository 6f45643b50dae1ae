"""Which version a rollback returns to."""

import pytest

from cxr_models.findings import Threshold
from cxr_node.faults import SetupError
from cxr_node.store import policies
from cxr_node.store.tables import ValidationRecord
from cxr_worker.versions.registry import Registry


@pytest.fixture
def promote(web, monkeypatch):
    """Any name stands for a version that has passed its validation."""
    active = web.node.registry.active()
    monkeypatch.setattr(
        Registry, "open", lambda _, name: type(active)(name, active.folder, active.manifest)
    )

    def promote(*names):
        for name in names:
            pair = {"model_version": name, "baseline_version": web.policy.model_version}
            pair["baseline_thresholds"] = web.policy.thresholds
            with web.db.write() as session:
                session.add(ValidationRecord(**pair, passed=True, summary="", folder=""))
            web.node.registry.promote(name, "test", "validated")

    return promote


def test_each_rollback_undoes_one_promotion_even_of_an_earlier_version(web, promote):
    first, registry = web.policy.model_version, web.node.registry
    promote("b", "c")
    tuned = web.policy.thresholds | {"pneumonia": Threshold.at(0.123)}
    with web.db.write() as session:
        policies.change(session, "test", "thresholds changed", "tuned", thresholds=tuned)
    promote("b", first)
    assert [registry.roll_back("test", "undo") for _ in range(2)] == ["b", "c"]
    assert web.policy.thresholds == tuned
    assert [registry.roll_back("test", "undo") for _ in range(2)] == ["b", first]
    with pytest.raises(SetupError, match="no earlier version"):
        registry.roll_back("test", "undo")


def test_a_repeated_request_goes_no_further_back(web, promote):
    promote("b", "c")
    body = {"reason": "A double click", "withdraws": "c"}
    answers = [web.program().post("/api/models/rollback", json=body) for _ in range(2)]
    assert [each.status_code for each in answers] == [200, 409]
    assert web.policy.model_version == "b"
