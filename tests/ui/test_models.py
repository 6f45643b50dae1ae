"""What the Models page says of each version, and of a promotion."""

import json
import re

from cxr_admin_ui.thresholds.differences import differences
from cxr_models.findings import Threshold, with_thresholds
from cxr_models.version import ModelVersion
from cxr_models.version.own_model import with_own_model
from cxr_node.store import policies
from cxr_node.store.tables import ValidationRecord
from cxr_worker.versions.registry import Registry, thresholds_for
from tests.support.own_model import write_own_model
from tests.support.readings import FORMAT_1, FOUR
from tests.ui.client import Web, words


def test_every_change_between_two_versions_is_named():
    assert differences(FOUR, FOUR) == []
    never = with_thresholds(FOUR, {"covid19": Threshold.at(1)})
    assert differences(FOUR, never) == [
        "COVID-19: now never flagged, flag threshold 90.0% → 100.0%, high threshold 95.0% → 100.0%."
    ]
    off = with_thresholds(
        FOUR, {"pneumonia": FOUR[0].threshold.model_copy(update={"enabled": False})}
    )
    assert differences(FOUR, off) == [
        "Lung opacity: now switched off.",
        "COVID-19: now switched off.",
    ]
    renamed, _, effusion, cardiomegaly = differences(FORMAT_1, FOUR)
    assert "name Pneumonia → Lung opacity" in renamed
    assert effusion.startswith("Pleural effusion is added: flag threshold 35.0%")
    assert "raises no priority" in cardiomegaly


def test_a_site_that_upgrades_keeps_its_version_and_is_offered_the_new_one(site, tmp_path):
    shipped, registry = ModelVersion.shipped(), Registry(site.settings, site.store)
    own = with_own_model(shipped, write_own_model(tmp_path / "acme"), tmp_path / "earlier")
    thresholds = thresholds_for(own, {}) | {"pneumonia": Threshold.at(0.0123)}
    with site.store.db.write() as session:
        fields = {"model_version": own.id, "thresholds": thresholds, "silent": False}
        policies.change(session, "node", "installed", "an earlier release", **fields)
    registry.initialise()
    registry.add(own, "test")
    web = Web(site)
    admin = web.user("admin")
    page = words(admin.get("/models"))
    assert f"new model version, {shipped.id} . The node goes on reading with {own.id}" in page
    assert "Promote now" not in page
    assert "new model version" in words(admin.get("/"))

    with web.db.write() as session:
        pair = {"model_version": shipped.id, "baseline_version": own.id}
        outcome = {"passed": True, "summary": "As good.", "folder": "gone"}
        session.add(ValidationRecord(**pair, **outcome, baseline_thresholds=thresholds))
    dialog = words(admin.get("/models")).partition(f"Promote {shipped.id}?")[2]
    dialog = dialog.partition("Promote now")[0]
    assert "Pneumothorax is no longer looked for. Rib fracture is no longer looked for." in dialog
    assert "flag threshold 1.23% →" in dialog
    page = words(admin.submit(f"/models/{shipped.id}/promote", reason="Newer"))
    assert "new model version" not in page
    assert "Pneumothorax is added" in page.partition(f"Roll back to {own.id}?")[2]

    active, _ = web.program().get("/api/models").json["versions"]
    assert [each["key"] for each in active["findings"]] == list(web.policy.thresholds)
    assert active["manifest"]["thresholds"]["flag"] == web.policy.thresholds["pneumonia"].flag


def test_a_report_of_release_0_1_0_gives_its_figures_with_their_threshold(web):
    figures = {"auc": None, "specificity": None}
    figures["sensitivity"] = {"value": 0.8, "low": 0.6, "high": 0.9}
    sample = {"images": 50, "diseased_patients": 20, "normal_patients": 30}
    report = {"flag_threshold": 0.0123, "sample": sample, "ensemble": {"figures": figures}}
    (folder := web.site.settings.data_dir / "old").mkdir()
    (folder / "report.json").write_text(json.dumps(report))
    with web.db.write() as session:
        outcome = {"passed": False, "summary": "", "folder": folder.name}
        session.add(ValidationRecord(model_version=web.policy.model_version, **outcome))
    page = words(web.user("viewer").get("/models"))
    assert re.search("1.23% Differs 20, 30 . 80.0% 60 to 90%", page)
    assert "Measured on data named on the command line : 50 images" in page
