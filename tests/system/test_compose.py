"""compose.yaml with no Docker engine: Compose resolves it, and its commands run as processes."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from functools import partial

import pytest

from tests.support.node import PROGRAM, Site
from tests.support.pacs import send_until_accepted
from tests.support.processes import ROOT, Process, accepts_connections, free_port, wait_until
from tests.support.programs import missing, require
from tests.support.radiographs import radiograph
from tests.support.servers import Triton

SECRETS = {"POSTGRES_PASSWORD": "a1", "REDIS_PASSWORD": "b2", "ORTHANC_PASSWORD": "c3"}


def config(*overrides, secrets=SECRETS):
    local = [
        path for path in (ROOT / ".tools" / "compose").rglob("docker-compose") if path.is_file()
    ]
    program = next(iter(local), None) or shutil.which("docker-compose")
    if program is None:
        missing(
            "docker-compose", "micromamba create -p .tools/compose -c conda-forge docker-compose"
        )
    files = [f"--file={ROOT / name}" for name in ("compose.yaml", *overrides)]
    command = [program, "--env-file=/dev/null", *files, "config", "--format=json"]
    return subprocess.run(command, env=secrets, capture_output=True, text=True)


def services(*overrides):
    run = config(*overrides)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)["services"]


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(secret):
    run = config("compose.orthanc.yaml", secrets={k: v for k, v in SECRETS.items() if k != secret})
    assert run.returncode != 0
    assert secret in run.stderr


def test_every_service_has_a_health_check_and_none_is_root():
    for name, service in services("compose.orthanc.yaml").items():
        assert service["healthcheck"]["test"], name
        assert service["user"].partition(":")[0] not in ("0", "root"), name


def test_only_dicom_and_the_web_are_published():
    published = {
        name: port["target"] for name, each in services().items() for port in each.get("ports", [])
    }
    assert published == {"listener": 11112, "web": 8080}


def test_the_cpu_override_asks_for_no_gpu():
    assert "gpu" in json.dumps(services()["triton"])
    assert "gpu" not in json.dumps(services("compose.cpu.yaml")["triton"])


def test_the_tensorrt_override_adds_one_argument():
    plain, tensorrt = (services(*f)["triton"]["command"] for f in ([], ["compose.tensorrt.yaml"]))
    assert tensorrt == [*plain, "--model-config-name=tensorrt"]


def test_tritons_links_lead_to_files_within_its_mounts():
    mounts = {mount["target"]: mount["source"] for mount in services()["triton"]["volumes"]}
    links = list((ROOT / "triton_repo").glob("*/1/model.onnx"))
    assert len(links) == 4
    for link in links:
        inside = os.path.normpath("/srv" / link.parent.relative_to(ROOT) / link.readlink())
        folder, name = os.path.split(inside)
        assert link.samefile(f"{mounts[folder]}/{name}")


def test_its_commands_make_a_working_node_with_triton(tmp_path, pacs, postgresql):
    named, site = services("compose.cpu.yaml"), Site(tmp_path)
    redis_port, image = free_port(), radiograph()
    site.config_file.write_text(
        (ROOT / "deploy" / "node.toml")
        .read_text()
        .replace('"orthanc"', '"127.0.0.1"')
        .replace("4242", str(pacs.port))
    )
    with ExitStack() as stack:
        program, *arguments = named["redis"]["command"]
        redis = [require(program), *arguments, "--bind", "127.0.0.1", "--port", redis_port]
        stack.enter_context(
            Process(redis, tmp_path / "redis.log", lambda: accepts_connections(redis_port))
        )
        _, repository, *arguments = named["triton"]["command"]
        assert repository == "--model-repository=/srv/triton_repo"
        triton = stack.enter_context(Triton(tmp_path, arguments))
        # Only what a container's own network and mounts would supply is replaced.
        here = {
            "/etc/cxr-triage/node.toml": str(site.config_file),
            "/var/lib/cxr-triage": str(site.settings.data_dir),
            "postgresql://cxr@postgres:5432/cxr": postgresql.new_database(),
            "redis://:b2@redis:6379/0": f"redis://:b2@127.0.0.1:{redis_port}/0",
            "triton:8001": triton.url,
            "0.0.0.0": "127.0.0.1",
        }
        ports = {
            "CXR_TRIAGE_LISTENER__PORT": str(site.port),
            "CXR_TRIAGE_WEB__PORT": str(site.web_port),
        }
        ours = {name: each for name, each in named.items() if "build" in each}
        # All at once on an empty database, as compose starts them.
        for name, service in ours.items():
            variables = {
                key: here.get(value, value) for key, value in service["environment"].items()
            }
            service["env"] = variables | ports | {"PATH": f"{PROGRAM.parent}:{os.defpath}"}
            process = Process(
                service["command"], tmp_path / f"{name}.log", lambda: True, env=service["env"]
            )
            stack.enter_context(process)

        send_until_accepted(site.port, image)
        pacs.assert_one_set_each([image])
        for name, service in ours.items():
            check = service["healthcheck"]["test"][1:]
            wait_until(partial(succeeds, check, service["env"]), f"{name} to be healthy")


def succeeds(command, environment):
    return subprocess.call(command, env=environment) == 0
