"""The product talks to its configured peers and to nobody else, DNS included."""

import re
import subprocess
import sys

import psutil

from tests.support.node import PROGRAM
from tests.support.pacs import send
from tests.support.programs import require
from tests.support.radiographs import radiograph, sample_path
from tests.support.servers import Redis, Triton

# Libraries keep quiet when they see these, which would make the test prove nothing.
HUSHING = ("CI", "TF_BUILD", "JENKINS_URL", "ORT_DISABLE_TELEMETRY")


def traced(trace):
    home = f"HOME={trace.parent}"  # Where no opt-out file lies.
    as_at_a_hospital = ["env", *(f"--unset={name}" for name in HUSHING), home]
    options = ["-f", "--seccomp-bpf", "-qq", "-s0", "--trace=connect,sendto,sendmsg,sendmmsg"]
    return [*as_at_a_hospital, require("strace"), *options, "-o", trace]


def peers(trace):
    found = re.findall(r'sin6?_port=htons\((\d+)\).*?"(?:::ffff:)?([^"]+)"', trace.read_text())
    # getaddrinfo sorts the wildcard addresses by aiming a socket at each, and sends nothing.
    return {f"{host}:{port}" for port, host in found} - {"0.0.0.0:0", ":::0"}


def serve_one_chest(site, pacs):
    trace, image = site.folder / "trace", radiograph()
    with site.process(prefix=traced(trace)) as tracer:
        assert send(site.port, image) == [0x0000]
        pacs.wait_for([image])
        (node,) = psutil.Process(tracer.popen.pid).children()
        node.terminate()  # Some telemetry is sent on the way out.
        assert tracer.popen.wait(90) == 0
    return peers(trace) - {f"127.0.0.1:{site.web_port}"}  # The web server wakes itself to stop.


def test_the_embedded_node_connects_to_its_destination_alone(site, pacs):
    assert serve_one_chest(site, pacs) == {f"127.0.0.1:{pacs.port}"}


def test_with_redis_and_triton_it_connects_to_those_too_and_no_more(site, pacs, tmp_path):
    with Redis(tmp_path) as redis, Triton(tmp_path) as triton:
        site.configure(broker_url=redis.url, triton_url=triton.url)
        assert serve_one_chest(site, pacs) == {
            f"127.0.0.1:{each.port}" for each in (pacs, redis, triton)
        }


def test_analyse_connects_to_nothing(tmp_path):
    command = [*traced(tmp_path / "trace"), PROGRAM, "analyse", sample_path("RG1_UNCR.dcm")]
    subprocess.run(command, check=True, capture_output=True)
    assert peers(tmp_path / "trace") == set()


def test_serving_imports_neither_pytorch_nor_a_telemetry_package():
    script = """
import sys
import cxr_admin_ui.server, cxr_cli.main, cxr_worker.analysis.analyst
import cxr_worker.broker, cxr_worker.service, cxr_worker.inference.triton
from cxr_models.reader import Reader
from cxr_models.version import ModelVersion
Reader(ModelVersion.shipped())
print([name for name in ("torch", "openvino_telemetry", "onnxruntime") if sys.modules.get(name)])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
