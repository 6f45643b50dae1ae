import json
import os
import re
import shutil
import socket

import cv2
import pydicom
import pytest

from cxr_models.classes import CLASSES
from cxr_models.version import ModelVersion
from cxr_node.dicom.sop_classes import RESULT_CLASSES
from cxr_node.results.kinds import ResultKind
from cxr_node.store import policies
from cxr_worker.monitoring import health
from tests.support.node import cli
from tests.support.pacs import Pacs
from tests.support.processes import free_port, wait_until
from tests.support.radiographs import chest_pixels, radiograph, sample_path


def assert_one_line_naming(run, name):
    assert run.returncode == 1
    (line,) = run.stderr.splitlines()
    assert str(name) in line


def test_analyse_answers_for_every_file_in_order_whatever_the_others_are(tmp_path):
    folder, out = tmp_path / "in", tmp_path / "out"
    for study in ("a", "b"):
        (folder / study).mkdir(parents=True)
        radiograph().save_as(folder / study / "IM1", enforce_file_format=True)
    (folder / "c.txt").write_text("not an image")
    cv2.imwrite(str(folder / "d.png"), chest_pixels() << 4)
    shutil.copy(sample_path("RG3_UNCR.dcm"), folder / "e.dcm")
    (folder / ".DS_Store").touch()

    run = cli("analyse", "--json", "--out", out, tmp_path / "absent.dcm", folder)

    answers = [json.loads(line) for line in run.stdout.splitlines()]
    statuses = ["failed", "analysed", "analysed", "failed", "analysed", "declined"]
    assert ([answer["status"] for answer in answers], run.returncode, run.stderr) == (
        statuses,
        1,
        "",
    )
    assert "absent.dcm" in answers[0]["reason"]
    chest = answers[1]
    assert list(chest) == [
        "path",
        "status",
        "flagged",
        "finding",
        "findings",
        "scores",
        "models",
        "model_version",
    ]
    shipped = ModelVersion.shipped().manifest
    assert (tuple(chest["scores"]), [*chest["models"]]) == (CLASSES, [*shipped.networks])
    assert [*chest["findings"]] == [each.key for each in shipped.findings]
    assert sum(chest["scores"].values()) == pytest.approx(1, abs=1e-4)
    assert answers[4]["scores"] == pytest.approx(chest["scores"], abs=0.05)
    written = {
        "IM1.sr.dcm",
        "IM1.heatmap.dcm",
        "IM1-2.sr.dcm",
        "IM1-2.heatmap.dcm",
        "d.heatmap.png",
    }
    assert {path.name for path in out.iterdir()} == written
    assert {path.stat().st_mode & 0o077 for path in (out, *out.iterdir())} == {0}
    assert len({pydicom.dcmread(path).StudyInstanceUID for path in out.glob("*.dcm")}) == 2


def test_the_table_shows_a_file_name_as_it_is(tmp_path):
    radiograph().save_as(file := tmp_path / "[red]chest.dcm", enforce_file_format=True)
    run = cli("analyse", file)
    assert run.returncode == 0
    assert str(file) in run.stdout
    for finding in ModelVersion.shipped().manifest.findings:
        assert re.search(rf"{finding.title} +[\d.]+% +(low|borderline|high)", run.stdout)
    assert "not from a cleared medical device" in run.stdout


def test_a_missing_config_file_is_named(tmp_path):
    assert_one_line_naming(cli("serve", "--config", tmp_path / "absent.toml"), "absent.toml")


@pytest.mark.parametrize(
    "command",
    ["users add someone", "audit verify", "models list", "backup copy", "doctor", "health web"],
)
def test_a_forgotten_config_makes_no_second_node(tmp_path, command):
    environment = os.environ | {"CXR_TRIAGE_DATA_DIR": str(tmp_path)}
    run = cli(*command.split(), env=environment, cwd=tmp_path)
    assert_one_line_naming(run, "--config")
    assert not list(tmp_path.iterdir())


def test_a_blank_reason_is_refused():
    assert "--reason': is empty" in cli("models", "rollback", "--reason", " ").stderr


def test_a_database_that_no_node_has_used_is_named(site, postgresql):
    site.configure(database_url=postgresql.new_database())
    assert_one_line_naming(site.cli("audit", "verify"), "does not exist")


def test_a_missing_certificate_is_named(site):
    site.configure(listener={"tls": {"certificate": site.folder / "absent.pem"}})
    assert_one_line_naming(site.cli("listen"), "absent.pem")


def test_a_wrong_key_is_named(site):
    site.config_file.write_text("[listener]\nprot = 104\n")
    assert_one_line_naming(site.cli("serve"), "listener.prot")


@pytest.mark.parametrize("which", ["port", "web_port"])
def test_a_port_in_use_is_named(site, which):
    port = getattr(site, which)
    with socket.create_server(("127.0.0.1", port)):
        run = site.cli("serve", timeout=120)
    assert_one_line_naming(run, port)
    assert "in use" in run.stderr


def test_an_unreachable_database_is_named_without_its_password(site):
    port = free_port()
    site.configure(database_url=f"postgresql://cxr:hunter2@127.0.0.1:{port}/cxr")
    run = site.cli("serve")
    assert_one_line_naming(run, port)
    assert "hunter2" not in run.stderr


def test_a_running_node_passes_doctor_bars_a_second_and_logs_no_link(site):
    with site.process() as node:
        wait_until(lambda: not health.problems(site.store), "the node to be ready")
        with site.store.db.write() as session:
            policies.change(session, "someone", "changed", "a test", silent=True)
        run = site.cli("doctor")
        site.configure(listener={"port": free_port()}, web={"port": free_port()})
        assert_one_line_naming(site.cli("serve", timeout=120), "another `cxr-triage serve`")
        site.configure(destinations=[{"port": free_port()}])
        assert_one_line_naming(site.cli("work", timeout=120), "other destinations")
    link = site.settings.data_dir / "set-up-link.txt"
    assert link.stat().st_mode & 0o077 == 0
    assert str(link) in node.log
    assert link.read_text().strip().rpartition("/welcome/")[2] not in node.log
    assert run.returncode == 0
    assert "warn mode: silent" in run.stdout
    assert "destination pacs: accepts sr, heatmap, text_sr" in run.stdout


def test_doctor_names_each_part_that_is_wrong(site):
    with Pacs(classes=[RESULT_CLASSES[ResultKind.HEATMAP]]) as old:
        site.configure(
            destinations=[old.destination],
            broker_url=f"redis://127.0.0.1:{free_port()}",
            triton_url=f"127.0.0.1:{free_port()}",
            listener={"min_free_mb": 1 << 30},
        )
        run = site.cli("doctor")
    failed = [
        line.removeprefix("FAIL ").partition(":")[0]
        for line in run.stdout.splitlines()
        if "FAIL" in line
    ]
    assert run.returncode == 1
    assert failed == ["disk", "broker", "inference", "processes", "destination pacs"]
    assert "accepts heatmap, but not sr" in run.stdout
